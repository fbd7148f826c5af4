"""The Python client of sledmesh, a shared event log and prompt engine for fleets of LLM agents.

client = sledmesh.Client("127.0.0.1:7400")
client.log("42_login", to="qa")
print(client.session("planner").next().text)
"""

from sledmesh import pb
from sledmesh._blocking import Client, Conversation, Session
from sledmesh._claim import Claim
from sledmesh._client import AsyncClient
from sledmesh._conversation import AsyncConversation
from sledmesh._errors import (
    Claimed,
    ClaimLost,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    OutcomeUnknown,
    Unavailable,
)
from sledmesh._session import AsyncSession

__all__ = [
    "AsyncClient",
    "AsyncConversation",
    "AsyncSession",
    "Claim",
    "ClaimLost",
    "Claimed",
    "Client",
    "Conversation",
    "DeadlineExceeded",
    "Error",
    "FailedPrecondition",
    "InvalidArgument",
    "NotFound",
    "OutcomeUnknown",
    "Session",
    "Unavailable",
    "pb",
]
