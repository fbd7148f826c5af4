#!/bin/sh
# Writes the Python stubs of proto/ into a directory (default: ./stubs beside this script).
set -eu
here=$(cd "$(dirname "$0")" && pwd)
out=${1:-$here/stubs}
mkdir -p "$out"
protoc -I "$here/../../proto" --python_out="$out" \
	--plugin=protoc-gen-grpc="$(command -v grpc_python_plugin)" --grpc_out="$out" \
	"$here"/../../proto/sledmesh/v1/*.proto
