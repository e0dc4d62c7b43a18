#!/bin/sh
# Usage: sh deploy/install.sh VENV
# Installs the tester with its pinned dependencies. It is in no package index, so it comes from
# this checkout, or else from the archive that `vllm-chaos init` wrote beside this file.
set -eu
venv=${1:?Name the folder to install into.}
python=${PYTHON:-python3}
deploy=$(cd "$(dirname "$0")" && pwd)

if [ -f "$deploy/../chaos/cli/init.py" ]; then
    source=$(dirname "$deploy")
elif [ -f "$deploy/vllm-chaos.tar.gz" ]; then
    source=$(mktemp -d)
    trap 'rm -rf "$source"' EXIT
    tar -xzf "$deploy/vllm-chaos.tar.gz" -C "$source" --strip-components=1
else
    echo "$deploy/vllm-chaos.tar.gz is missing. Run 'vllm-chaos init' again." >&2
    exit 2
fi
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "Python 3.11 or later is needed. Name one: PYTHON=python3.12 sh $0 $venv" >&2
    exit 2
fi
"$python" -m venv "$venv"
"$venv/bin/pip" install --quiet --no-cache-dir --disable-pip-version-check \
    -c "$source/constraints.txt" "${source}[gpu,mcp]"
