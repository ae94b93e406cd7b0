"""The workloads `map` and `dedup` as a Python class."""

from collections.abc import AsyncIterator

from results import Document, IDerivation, Request, Response


class Derivation(IDerivation):
    def __init__(self, open: Request.Open) -> None:
        self.seen: dict[str, bool] = open.state
        self.new: dict[str, bool] = {}

    async def map_bid(self, read: "Request.ReadMapBid") -> AsyncIterator[Document]:
        bid = read.doc
        yield Document(
            auction=bid.auction, bidder=bid.bidder, price=bid.price * 0.908, date_time=bid.date_time, extra=bid.extra
        )

    async def dedup_bid(self, read: "Request.ReadDedupBid") -> AsyncIterator[Document]:
        bid = read.doc
        if (pair := f"{bid.auction},{bid.bidder}") not in self.seen:
            self.seen[pair] = self.new[pair] = True
            yield Document(auction=bid.auction, bidder=bid.bidder, price=bid.price)

    def start_commit(self, start_commit: Request.StartCommit) -> Response.StartedCommit:
        updated, self.new = self.new, {}
        return Response.StartedCommit(state=Response.StartedCommit.State(updated=updated, merge_patch=True))
