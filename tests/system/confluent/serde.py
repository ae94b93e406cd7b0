"""Confluent's own serializers and deserializer.

Usage: serde.py REGISTRY avro|protobuf|json|debezium prints a key and a value in hex for each record, with `-` for
none. serde.py REGISTRY read HEX... prints each Avro value as JSON.
"""

import importlib
import json
import subprocess
import sys
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

Records = Iterator[tuple[bytes | None, bytes | None]]
ID = 228930314431312345
AT = datetime(2024, 1, 31, 9, 30, 0, 123000, UTC)
KEY, VALUE = (SerializationContext("orders", field) for field in (MessageField.KEY, MessageField.VALUE))

registry = SchemaRegistryClient({"url": sys.argv[1], "basic.auth.user.info": "user:p@ss"})


def record(name: str, /, **fields: Any) -> dict[str, Any]:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": of} for key, of in fields.items()]}


def logical(of: str, name: str, **more: Any) -> dict[str, Any]:
    return {"type": of, "logicalType": name, **more}


def write_avro(schema: Any, value: Any, context: SerializationContext, *references: SchemaReference) -> bytes | None:
    return AvroSerializer(registry, Schema(json.dumps(schema), "AVRO", list(references)))(value, context)


def avro() -> Records:
    registry.register_schema("shop/customer", Schema(json.dumps(record("shop.Customer", name="string")), "AVRO"))
    first = record("shop.Order", id="long", note=["null", "string"])
    for number in (1, 2):
        yield None, write_avro(first, {"id": number, "note": None}, VALUE)
    wide = logical("fixed", "decimal", precision=38, scale=9, size=16) | {"name": "Wide"}
    fields = {
        "id": ("long", ID),
        "customer": ("shop.Customer", {"name": "Zoë"}),
        "price": (logical("bytes", "decimal", precision=9, scale=2), Decimal("-12.50")),
        "wide": (wide, Decimal(f"{ID}.000000001")),
        "at": (logical("long", "timestamp-micros"), AT),
        "day": (logical("int", "date"), date(9999, 12, 31)),
        "time": (logical("int", "time-millis"), time(9, 30)),
        "uuid": (logical("string", "uuid"), UUID(int=1)),
        "state": ({"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}, "PAID"),
        "tags": ({"type": "map", "values": {"type": "array", "items": ["boolean", "double"]}}, {"a": [True, 0.5]}),
        "blob": ("bytes", b"\xff\x00"),
    }
    second = record("shop.Order", **{name: of for name, (of, _) in fields.items()})
    order = {name: value for name, (_, value) in fields.items()}
    yield None, write_avro(second, order, VALUE, SchemaReference("shop.Customer", "shop/customer", 1))
    yield write_avro(record("Key", id="long"), {"id": 2}, KEY), None


def protobuf() -> Records:
    compiler = [sys.executable, "-m", "grpc_tools.protoc", f"-I{Path(__file__).parent}", "--python_out=."]
    subprocess.run([*compiler, "customer.proto", "order.proto"], check=True)
    sys.path.insert(0, ".")
    shop = importlib.import_module("order_pb2")
    order = shop.Events.Order
    write = ProtobufSerializer(order, registry)
    yield None, write(order(id=1), VALUE)
    yield None, write(order(id=2), VALUE)
    full = order(id=ID, big=2**64 - 1, change=-1, fixed=-2, ratio=0.1, state="PAID", customer={"name": "Zoë"})
    full.MergeFrom(order(steps=[-1, 300], friends={"a": {}}, blob=b"\xff\x00", gift_note="", at=AT, rank={"value": 0}))
    full.wait.FromMilliseconds(-1500)
    yield None, write(full, VALUE)
    yield ProtobufSerializer(shop.Key, registry)(shop.Key(id=2), KEY), None


def json_schema() -> Records:
    write = JSONSerializer(json.dumps({"title": "Order", "type": "object"}), registry)
    for number in (ID, 2):
        yield None, write({"id": number}, VALUE)
    yield write({"id": 2}, KEY), None


def debezium() -> Records:
    row = record("Value", id="long", name="string")
    envelope = record("db.users.Envelope", before=["null", row], after=["null", "Value"], op="string")
    ann, bob, rob = {"id": 1, "name": "Ann"}, {"id": 2, "name": "Bob"}, {"id": 2, "name": "Rob"}
    for op, before, after in [("r", None, ann), ("c", None, bob), ("u", bob, rob), ("d", ann, None)]:
        yield None, write_avro(envelope, {"before": before, "after": after, "op": op}, VALUE)
    yield write_avro(record("Key", id="long"), {"id": 1}, KEY), None


if sys.argv[2] == "read":
    for text in sys.argv[3:]:
        print(json.dumps(AvroDeserializer(registry)(bytes.fromhex(text), VALUE)))
else:
    for parts in {"avro": avro, "protobuf": protobuf, "json": json_schema, "debezium": debezium}[sys.argv[2]]():
        print(*("-" if part is None else part.hex() for part in parts))
