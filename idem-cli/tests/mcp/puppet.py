"""A server that answers each request with the JSON text in its `_meta.reply`, and notes it in `ledger`."""

import json
import sys

PAGES = {None: {"tools": [], "nextCursor": "2"}, "2": {"tools": [{"name": "act", "inputSchema": {"type": "object"}}]}}

for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params", {})
    if request["method"] == "tools/list":
        reply = '"result":' + json.dumps(PAGES[params.get("cursor")])
    else:
        with open("ledger", "a") as ledger:
            print(request["method"], *params.get("arguments", {}).values(), file=ledger)
        reply = params["_meta"]["reply"]
    print('{"jsonrpc":"2.0","id":%s,%s}' % (json.dumps(request["id"]), reply), flush=True)
