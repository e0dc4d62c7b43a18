# The tester, without vLLM. From the folder above:
#   docker build -f deploy/Dockerfile -t vllm-chaos .
FROM python:3.12-slim-trixie

RUN --mount=type=bind,target=/src sh /src/deploy/install.sh /opt/vllm-chaos

# The kit is what a server in another container needs: a supervisor and the probe.
COPY --chown=2000:0 deploy/kit /opt/kit
RUN cp -R /opt/vllm-chaos/lib/python3*/site-packages/chaos/probe /opt/kit/probe

# The uid of `vllm` in vLLM's image, since only the same user may signal the server.
RUN useradd --uid 2000 --gid 0 --create-home vllm \
    && install -d -o 2000 -g 0 -m 775 /runs /shared
USER 2000:0
ENV PATH=/opt/vllm-chaos/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /
ENTRYPOINT ["vllm-chaos"]
CMD ["--help"]
