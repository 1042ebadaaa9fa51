"""A host on the official SDK. It takes a mode, a JSON list of calls and a command, and prints what it heard."""

import json
import os
import sys

import anyio
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import ElicitResult

mode, calls, command, *arguments = sys.argv[1:]
heard = {"progress": 0, "results": []}


async def approve(context, request):
    return ElicitResult(action="accept", content={"approved": True})


async def count_progress(*_):
    heard["progress"] += 1


async def main():
    proxy = StdioServerParameters(command=command, args=arguments, cwd=os.getcwd())
    async with Client(proxy, mode=mode, elicitation_callback=approve) as client:
        heard["resource"] = (await client.read_resource("shop://name")).contents[0].text
        for tool, values in json.loads(calls):
            if values.get("idem_token") == "the last":
                values["idem_token"] = heard["results"][-1]["text"].split('"')[-2]
            try:
                result = await client.call_tool(tool, values, progress_callback=count_progress)
            except MCPError as error:
                heard["results"].append({"text": str(error)})
                continue
            serial = (result.structured_content or {}).get("serial")
            text = "\n".join(block.text for block in result.content)
            heard["results"].append({"serial": serial, "failed": result.is_error, "text": text})


anyio.run(main)
print(json.dumps(heard))
