"""Generated from proto/sledmesh/v1 by "make generate". Use these names through sledmesh.pb."""
