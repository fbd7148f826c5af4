"""The messages and enums of the API, in one namespace. The files in proto/sledmesh/v1 describe their fields."""

# ruff: noqa: F403
from sledmesh.v1.cluster_pb2 import *
from sledmesh.v1.event_pb2 import *
from sledmesh.v1.history_pb2 import *
from sledmesh.v1.prompt_pb2 import *
from sledmesh.v1.retention_pb2 import *
from sledmesh.v1.session_pb2 import *
from sledmesh.v1.work_pb2 import *
