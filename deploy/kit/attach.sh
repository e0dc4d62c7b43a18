#!/bin/sh
# Usage: sh attach.sh soak [SCENARIO] --url URL ...
# Runs vllm-chaos with the pid and the log of the server under supervise.py in this folder.
set -eu
here=$(dirname "$0")

# The pid file may be left from an earlier container.
tries=0
until pid=$(cat "$here/pid" 2>/dev/null) && grep -qs supervise.py "/proc/$pid/cmdline"; do
    if [ $((tries += 1)) -gt 300 ]; then
        echo "No supervise.py is in sight. Did the server's container start, and does it" \
            "share its process namespace and $here with this one?" >&2
        exit 2
    fi
    sleep 0.2
done
exec vllm-chaos "$@" --pid "$pid" --server-log "$here/server.log"
