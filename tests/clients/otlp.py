"""Prints OTLP exports, one to a file, as OpenTelemetry's own protobuf types read them."""

import json
import sys
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def plain(attributes):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in attributes}


spans = []
for name in sys.argv[1:]:
    export = ExportTraceServiceRequest.FromString(Path(name).read_bytes())
    size = export.ByteSize()
    export.DiscardUnknownFields()
    assert export.ByteSize() == size, "the export has unknown fields"
    (source,) = export.resource_spans
    (scope,) = source.scope_spans
    spans += [
        {
            **plain(source.resource.attributes),
            **plain(span.attributes),
            "name": span.name,
            "trace": span.trace_id.hex(),
            "id": span.span_id.hex(),
            "parent": span.parent_span_id.hex(),
            "kind": span.SpanKind.Name(span.kind),
            "status": span.status.StatusCode.Name(span.status.code),
            "start": span.start_time_unix_nano,
            "end": span.end_time_unix_nano,
        }
        for span in scope.spans
    ]
print(json.dumps(spans))
