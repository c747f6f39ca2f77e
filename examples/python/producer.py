import json, sys, urllib.request

api = sys.argv[1]  # such as http://localhost:8162
order = json.dumps({"item": "tea", "count": 3}).encode()
headers = {"Content-Type": "application/json", "Idempotency-Key": "order-7"}
with urllib.request.urlopen(urllib.request.Request(f"{api}/v1/queues/orders", order, headers)) as answer:
    sent = json.load(answer)
with urllib.request.urlopen(f"{api}/v1/messages/{sent['id']}?wait=30s") as answer:
    status = json.load(answer)
print(status["state"], status["result"])
