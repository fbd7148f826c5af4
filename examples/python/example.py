"""Log an event to sledmesh, and get what a session has not been told.

Usage: example.py HOST:PORT SESSION
"""

import os
import sys

import sledmesh


def main(address: str, session_id: str) -> None:
    with sledmesh.Client(address, token=os.environ.get("SLEDMESH_TOKEN")) as client:
        client.log("42_login", from_="backlog", to="coding", label="DepsMet")
        session = client.session(session_id)
        for _ in range(2):
            print(session.next().text or "Nothing is new.\n", end="")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(sys.argv[1], sys.argv[2])
    except sledmesh.Error as error:
        sys.exit(f"{error.code.name}: {error}")
