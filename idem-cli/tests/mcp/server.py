"""A server on the official SDK. Each effect is a line in the file `ledger`."""

import os
import signal
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

server = MCPServer("shop")


class Receipt(BaseModel):
    serial: int


class Approval(BaseModel):
    approved: bool


def act(what: str) -> Receipt:
    with open("ledger", "a+") as ledger:
        ledger.write(what + "\n")
        ledger.seek(0)
        return Receipt(serial=len(ledger.readlines()))


@server.tool()
async def charge(cents: int, context: Context, currency: str = "eur", note: str | None = None) -> Receipt:
    receipt = act(f"charge {cents}")
    await context.report_progress(1, 1)
    if note == "fail":
        raise ToolError("The gateway timed out.")
    if note == "slow":
        await anyio.sleep(1.5)
    if note == "kill the server":
        os.kill(os.getpid(), signal.SIGKILL)
    if note == "kill the proxy":
        with open("proxy.pid") as proxy:
            os.kill(int(proxy.read()), signal.SIGKILL)
    return receipt


def ask() -> Elicit[Approval]:
    return Elicit("May I?", Approval)


@server.tool()
def transfer(cents: int, approval: Annotated[Approval, Resolve(ask)]) -> Receipt:
    return act(f"transfer {cents}")


@server.tool()
def add(user: str) -> Receipt:
    return act("add")


@server.tool()
def remove(user: str) -> Receipt:
    return act("remove")


@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
def look() -> Receipt:
    return act("look")


@server.resource("shop://name")
def name() -> str:
    return "Lamps"


server.run()
