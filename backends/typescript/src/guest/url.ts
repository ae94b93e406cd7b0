// URL and URLSearchParams. The host parses and writes them.

import { ops } from "./ops.ts";

type Pair = [string, string];

/** Each URL's parameters tell it of changes, and it replaces them when its query is set. */
const onChange = new WeakMap<URLSearchParams, (query: string) => void>();
let replacePairs: (params: URLSearchParams, query: string) => void;

export class URLSearchParams {
  #pairs: Pair[] = [];

  static {
    replacePairs = (params, query) => params.#pairs = ops.op_parse_query(query.replace(/^\?/, ""));
  }

  constructor(init: string | Iterable<Pair> | Record<string, string> = "") {
    if (typeof init !== "object" || init === null) {
      replacePairs(this, String(init));
    } else {
      const pairs = Symbol.iterator in init ? [...init as Iterable<Pair>] : Object.entries(init);
      this.#pairs = pairs.map(([name, value]) => [String(name), String(value)]);
    }
  }

  #update(pairs: Pair[]): void {
    this.#pairs = pairs;
    onChange.get(this)?.(this.toString());
  }

  get size(): number {
    return this.#pairs.length;
  }

  getAll(name: string): string[] {
    return this.#pairs.filter((pair) => pair[0] === String(name)).map((pair) => pair[1]);
  }

  get(name: string): string | null {
    return this.getAll(name)[0] ?? null;
  }

  has(name: string, value?: string): boolean {
    return this.getAll(name).some((other) => value === undefined || other === String(value));
  }

  append(name: string, value: string): void {
    this.#pairs.push([String(name), String(value)]);
    this.#update(this.#pairs);
  }

  set(name: string, value: string): void {
    const first = this.#pairs.find((pair) => pair[0] === String(name));
    if (first === undefined) return this.append(name, value);
    first[1] = String(value);
    this.#update(this.#pairs.filter((pair) => pair === first || pair[0] !== first[0]));
  }

  delete(name: string, value?: string): void {
    const matches = (pair: Pair) => pair[0] === String(name) && (value === undefined || pair[1] === String(value));
    this.#update(this.#pairs.filter((pair) => !matches(pair)));
  }

  sort(): void {
    this.#update(this.#pairs.sort(([left], [right]) => left < right ? -1 : Number(left > right)));
  }

  forEach(visit: (value: string, name: string, params: this) => void, self?: unknown): void {
    for (const [name, value] of this) visit.call(self, value, name, this);
  }

  entries(): IterableIterator<Pair> {
    return this.#pairs.map((pair): Pair => [...pair]).values();
  }

  keys(): IterableIterator<string> {
    return this.#pairs.map((pair) => pair[0]).values();
  }

  values(): IterableIterator<string> {
    return this.#pairs.map((pair) => pair[1]).values();
  }

  [Symbol.iterator](): IterableIterator<Pair> {
    return this.entries();
  }

  toString(): string {
    return ops.op_write_query(this.#pairs);
  }
}

export class URL {
  #parts: Record<string, string>;
  #params?: URLSearchParams;

  static {
    for (const part of "href origin protocol username password host hostname port pathname search hash".split(" ")) {
      Object.defineProperty(this.prototype, part, {
        enumerable: true,
        get(this: URL): string {
          return this.#parts[part];
        },
        set(this: URL, value: string): void {
          this.#set(part, String(value));
          if (this.#params !== undefined) replacePairs(this.#params, this.#parts.search);
        },
      });
    }
  }

  constructor(href: string | URL, base?: string | URL) {
    const parts = ops.op_url(String(href), base === undefined ? null : String(base), "", "");
    if (parts === null) throw new TypeError(`Invalid URL: '${href}'`);
    this.#parts = parts;
  }

  static canParse(href: string | URL, base?: string | URL): boolean {
    return ops.op_url(String(href), base === undefined ? null : String(base), "", "") !== null;
  }

  static parse(href: string | URL, base?: string | URL): URL | null {
    return URL.canParse(href, base) ? new URL(href, base) : null;
  }

  #set(part: string, value: string): void {
    this.#parts = part === "href" ? new URL(value).#parts : ops.op_url(this.#parts.href, null, part, value)!;
  }

  get searchParams(): URLSearchParams {
    if (this.#params === undefined) {
      this.#params = new URLSearchParams(this.#parts.search);
      onChange.set(this.#params, (query) => this.#set("search", query));
    }
    return this.#params;
  }

  toString(): string {
    return this.#parts.href;
  }

  toJSON(): string {
    return this.#parts.href;
  }
}
