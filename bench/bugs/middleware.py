"""For `vllm serve --middleware`. Any such function makes a stream wait in `send`."""


async def pass_on(request, call_next):
    return await call_next(request)
