# Gates a release on a soak. `start` leaves one running, and `verdict` exits as that run does.
# Both need the same machine: give one runner, with vllm on its PATH, the label vllm-soak or
# the one in the repository's variable SOAK_RUNNER.
# Running the workflow's jobs again carries on a run that broke off.
name: vLLM soak

on:
  workflow_dispatch:
    inputs: &inputs
      model:
        description: The model to serve
        type: string
        required: true
      serve-args:
        description: More of `vllm serve`. Without a tool parser, tool calls go untested
        type: string
        default: ""
      scenario:
        description: A built-in scenario, or a file in this repository
        type: string
        default: release
      duration:
        description: Time under load
        type: string
        default: 24h
  workflow_call:
    inputs: *inputs

permissions:
  contents: read

concurrency: vllm-soak

jobs:
  start:
    runs-on: ${{ vars.SOAK_RUNNER || 'vllm-soak' }}
    timeout-minutes: 30
    outputs:
      folder: ${{ steps.install.outputs.folder }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false

      - name: Install the tester
        id: install
        # Outside the workspace, which the next checkout cleans.
        run: |
          folder=$HOME/vllm-soak/$GITHUB_RUN_ID
          [ -x "$folder/venv/bin/vllm-chaos" ] || sh deploy/install.sh "$folder/venv"
          echo "folder=$folder" >> "$GITHUB_OUTPUT"

      - name: Start the soak
        env:
          FOLDER: ${{ steps.install.outputs.folder }}
          MODEL: ${{ inputs.model }}
          SERVE_ARGS: ${{ inputs.serve-args }}
          SCENARIO: ${{ inputs.scenario }}
          DURATION: ${{ inputs.duration }}
        run: |
          mkdir -p "$FOLDER/run"
          is_running() { [ -d "$FOLDER/run" ] && ! flock --nonblock --shared "$FOLDER/run" true; }
          if is_running; then exit 0; fi
          read -ra serve_args <<< "$SERVE_ARGS"
          # The runner ends a job's processes, which it knows by this variable.
          RUNNER_TRACKING_ID='' setsid "$FOLDER/venv/bin/vllm-chaos" soak "$SCENARIO" \
            --duration "$DURATION" --resume --out "$FOLDER/run" \
            -- vllm serve "$MODEL" "${serve_args[@]}" --host 127.0.0.1 --port '{port}' \
            < /dev/null >> "$FOLDER/output.txt" 2>&1 &
          pid=$!
          echo "$pid" > "$FOLDER/pid"
          while kill -0 "$pid" 2> /dev/null; do
            if is_running; then exit 0; fi
            sleep 0.2
          done
          # It was refused (2), or had ended before and only repeated its verdict.
          tail -n 50 "$FOLDER/output.txt"
          wait "$pid" || [ $? -ne 2 ]

  verdict:
    needs: start
    runs-on: ${{ vars.SOAK_RUNNER || 'vllm-soak' }}
    timeout-minutes: 7200 # The most that a self-hosted runner allows.
    env:
      FOLDER: ${{ needs.start.outputs.folder }}
    steps:
      - name: Wait for the verdict
        run: |
          status=0
          "$FOLDER/venv/bin/vllm-chaos" report --wait "$FOLDER/run" || status=$?
          if [ "$status" -eq 2 ]; then
            tail -n 50 "$FOLDER/output.txt"
          else
            cat "$FOLDER/run/summary.md" >> "$GITHUB_STEP_SUMMARY"
          fi
          exit "$status"

      - name: Free the GPUs
        if: cancelled()
        run: |
          pid=$(cat "$FOLDER/pid")
          if grep -qsF "$FOLDER/run" "/proc/$pid/cmdline"; then kill "$pid"; fi

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: soak-report-${{ github.run_attempt }}
          path: |
            ${{ env.FOLDER }}/run/report.html
            ${{ env.FOLDER }}/run/junit.xml
            ${{ env.FOLDER }}/run/verdict.json
            ${{ env.FOLDER }}/run/bundles/

  # Runs only after a pass. Put your own steps here.
  release:
    needs: verdict
    runs-on: ubuntu-latest
    steps:
      - run: echo "The soak passed."
