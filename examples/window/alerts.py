from collections.abc import AsyncIterator

from acme.alerts import Document, IDerivation, Request, Response

THRESHOLD = 3


class Derivation(IDerivation):
    """Counts each user's failures in the window. A user with none is forgotten, so the state stays small."""

    def __init__(self, open: Request.Open) -> None:
        self.counts: dict[str, int] = open.state
        self.changed: set[str] = set()

    def add(self, user: str, step: int) -> int:
        count = self.counts.pop(user, 0) + step
        if count:
            self.counts[user] = count
        self.changed.add(user)
        return count

    async def enter(self, read: Request.ReadEnter) -> AsyncIterator[Document]:
        if self.add(read.doc.user, 1) == THRESHOLD:
            yield Document(user=read.doc.user, alert="raised", address=read.doc.address)

    async def leave(self, read: Request.ReadLeave) -> AsyncIterator[Document]:
        if self.add(read.doc.user, -1) == THRESHOLD - 1:
            yield Document(user=read.doc.user, alert="cleared")

    def start_commit(self, start_commit: Request.StartCommit) -> Response.StartedCommit:
        # In a merge patch, None deletes.
        updated = {user: self.counts.get(user) for user in sorted(self.changed)}
        self.changed.clear()
        return Response.StartedCommit(state=Response.StartedCommit.State(updated=updated, merge_patch=True))
