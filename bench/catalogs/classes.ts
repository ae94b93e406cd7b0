// The workloads `map` and `dedup` as a TypeScript class.

type Bid = { auction: number; bidder: number; price: number; date_time: number; extra: string };
type Pairs = Record<string, boolean>;

export class Derivation {
  private seen: Pairs;
  private added: Pairs = {};

  constructor(open: { state: Pairs }) {
    this.seen = open.state;
  }

  mapBid({ doc: { auction, bidder, price, date_time, extra } }: { doc: Bid }): object[] {
    return [{ auction, bidder, price: price * 0.908, date_time, extra }];
  }

  dedupBid({ doc: { auction, bidder, price } }: { doc: Bid }): object[] {
    const pair = `${auction},${bidder}`;
    if (this.seen[pair]) return [];
    this.seen[pair] = this.added[pair] = true;
    return [{ auction, bidder, price }];
  }

  startCommit(): object {
    const updated = this.added;
    this.added = {};
    return { state: { updated, mergePatch: true } };
  }
}
