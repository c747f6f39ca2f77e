import json, sys
from wsgiref.simple_server import make_server

def handle(request, respond):  # an exception is a 500, which is retried
    order = json.loads(request["wsgi.input"].read(int(request["CONTENT_LENGTH"])))
    respond("200 OK", [("Content-Type", "text/plain; charset=utf-8")])
    return [f"packed {order['count']} {order['item']}".encode()]
server = make_server("127.0.0.1", int(sys.argv[1]), handle)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
