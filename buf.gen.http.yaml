# The HTTP/JSON routes and their OpenAPI file. The routes are generated apart
# from the stubs, so that clients do not link grpc-gateway.
version: v2
inputs:
  - directory: proto
plugins:
  - local: protoc-gen-grpc-gateway
    out: internal/server/api/routes
    strategy: all
    opt:
      - paths=source_relative
      - standalone=true
      - grpc_api_configuration=proto/http.yaml
  - local: protoc-gen-openapiv2
    out: internal/server/api
    strategy: all
    opt:
      - grpc_api_configuration=proto/http.yaml
      - allow_merge=true
      - merge_file_name=sledmesh
      - json_names_for_fields=false
