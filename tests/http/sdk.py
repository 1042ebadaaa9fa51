"""Buys once through Increase's generated SDK, which makes up the key and retries by itself."""

import sys

from increase import DefaultHttpxClient, Increase

client = Increase(
    api_key="ana", base_url=sys.argv[1], max_retries=10, http_client=DefaultHttpxClient(trust_env=False)
)
print(client.post("/checkout", cast_to=object, body={"item": "lamp", "cents": 4000})["id"])
