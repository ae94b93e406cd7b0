from collections.abc import Iterator

from acme.notices import Context, Document, SourceFromParcels, SourceFromScans


def from_parcels(doc: SourceFromParcels, ctx: Context) -> Iterator[Document]:
    ctx.state.set("recipient", doc["recipient"])
    for depot in ctx.state.get("early_depots", []):
        yield {"parcel": doc["id"], "recipient": doc["recipient"], "depot": depot}
    ctx.state.delete("early_depots")


def from_scans(doc: SourceFromScans, ctx: Context) -> Iterator[Document]:
    recipient = ctx.state.get("recipient")
    if recipient is None:
        ctx.state.set("early_depots", [*ctx.state.get("early_depots", []), doc["depot"]])
    else:
        yield {"parcel": doc["parcel"], "recipient": recipient, "depot": doc["depot"]}
