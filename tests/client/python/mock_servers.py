"""Servers on loopback that go wrong in the ways that a deployment can."""

import contextlib
import socket
import socketserver
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc


@contextlib.contextmanager
def unused_address():
    """Nothing listens there, and nothing else can take its port."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


class Relay(grpc.GenericRpcHandler):
    """Passes calls on to a real server.

    Attributes:
        faults: The status code and message that end each call of a method, after its first request.
        is_open: While it is cleared, requests wait.
    """

    def __init__(self, target):
        self.faults = {}
        self.is_open = threading.Event()
        self.is_open.set()
        self.call_counts, self.reply_counts = Counter(), Counter()
        self._holds = {}
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self._channel = grpc.insecure_channel(target, options)
        self._server = grpc.server(ThreadPoolExecutor(8), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def hold_replies(self, method, until):
        self._holds[method] = until

    def service(self, call):
        return grpc.stream_stream_rpc_method_handler(lambda *a: self._relay(call.method, *a))

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        for event in (self.is_open, *self._holds.values()):
            event.set()
        self._server.stop(None).wait()
        self._channel.close()

    def _relay(self, path, requests, context):
        method = path.rpartition("/")[2]
        self.call_counts[method] += 1
        if fault := self.faults.get(method):
            next(requests)
            context.abort(*fault)
        try:
            for reply in self._channel.stream_stream(path)(self._admitted(requests)):
                self.reply_counts[method] += 1
                if hold := self._holds.get(method):
                    hold.wait()
                yield reply
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())

    def _admitted(self, requests):
        with contextlib.suppress(grpc.RpcError):  # The client has gone.
            for request in requests:
                self.is_open.wait()
                yield request


class _Answers404(socketserver.StreamRequestHandler):
    """As little of HTTP/2 as it takes."""

    HEADERS, SETTINGS = 1, 4
    ACK, END_STREAM_AND_HEADERS = 1, 5
    STATUS_404 = bytes([0x80 | 13])  # Entry 13 of HPACK's static table.

    def handle(self):
        with contextlib.suppress(ConnectionError):
            self.rfile.read(24)  # The client's preface.
            self._send(self.SETTINGS, 0, bytes(4))
            while len(header := self.rfile.read(9)) == 9:
                self.rfile.read(int.from_bytes(header[:3]))
                kind, flags, stream = header[3], header[4], header[5:]
                if kind == self.SETTINGS and not flags & self.ACK:
                    self._send(self.SETTINGS, self.ACK, stream)
                elif kind == self.HEADERS:
                    self.server.request_count += 1
                    self._send(self.HEADERS, self.END_STREAM_AND_HEADERS, stream, self.STATUS_404)

    def _send(self, kind, flags, stream, payload=b""):
        self.wfile.write(len(payload).to_bytes(3) + bytes([kind, flags]) + stream + payload)


class WrongProxy(socketserver.ThreadingTCPServer):
    """An HTTP/2 server that has no route for any request."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Answers404)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.request_count = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
