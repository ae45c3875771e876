import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import hostbus
from hostbus_script import ScriptedModel, use
from kit import plugin


async def test_a_collector_gets_a_turn_with_its_requests_and_calls(open_session, monkeypatch):
    bodies = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    @hostbus.tool
    async def outer(call: hostbus.Call, text: str):
        await call.call("missing")
        return text

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        session = await open_session({"plugins": {"otel": True}}, plugins=[plugin(outer)])
        last = hostbus.Reply(text="done", usage=hostbus.Usage(1, 30, 4))
        await session.run("s3cret", model=ScriptedModel([[use("outer", {"text": "s3cret"})], last]))
        await session.host.close()
        server.shutdown()

    spans = ExportTraceServiceRequest.FromString(b"".join(bodies)).resource_spans[0].scope_spans[0].spans
    names = {span.span_id: span.name.replace(session.host.preset.name, "P") for span in spans}
    assert [(names[span.span_id], names.get(span.parent_span_id)) for span in spans] == [
        ("chat ScriptedModel", "invoke_agent P"),
        ("execute_tool missing", "execute_tool outer"),
        ("execute_tool outer", "invoke_agent P"),
        ("chat ScriptedModel", "invoke_agent P"),
        ("invoke_agent P", None),
    ]
    attributes = [
        {each.key: each.value.int_value or each.value.string_value for each in span.attributes} for span in spans
    ]
    assert (attributes[1]["error.type"], attributes[4]["gen_ai.usage.input_tokens"]) == ("UNKNOWN_TOOL", 30)
    assert b"s3cret" not in b"".join(bodies)
