// Builds plain values from what the host sends. The format is described in wire.rs.

import { ops } from "./ops.ts";

const { op_receive, op_received_text, op_shape } = ops;

/** The shortest substring that V8 makes as a view, which keeps all of its parent alive. */
const SHORTEST_VIEW = 13;
const shapes: (() => unknown)[] = [];

let words: Float64Array = new Float64Array(0);
let at = 0;
let text = "";
let textAt = 0;
let copiesStrings = false;

/** For code that keeps what it reads: one kept string should not hold a whole batch in memory. */
export function copyStrings(): void {
  copiesStrings = true;
}

function string(length: number): string {
  const view = text.substring(textAt, textAt += length);
  return copiesStrings && length >= SHORTEST_VIEW ? (" " + view).substring(1) : view;
}

/** An object literal gives every object of a shape one layout, made in one step. */
function compileShape(id: number): () => unknown {
  const key = (name: string) => name === "__proto__" ? '["__proto__"]' : JSON.stringify(name);
  const properties = op_shape(id).map((name) => `${key(name)}: read()`);
  while (shapes.length < id) shapes.push(undefined!);
  return shapes[id] = new Function("read", `return () => ({${properties.join(", ")}});`)(read);
}

function readOther(tag: number, payload: number): unknown {
  if (tag === 0) return payload === 0 ? null : payload === 2;
  if (tag === 3) return BigInt(string(payload));
  if (tag === 6) return (shapes[payload] ?? compileShape(payload))();
  const items: unknown[] = [];
  for (let left = payload; left > 0; left--) items.push(tag === 4 ? read() : [read(), read()]);
  return tag === 4 ? items : Object.fromEntries(items as [string, unknown][]);
}

/** The next value. */
export function read(): unknown {
  const word = words[at++] | 0;
  const tag = word & 7;
  if (tag === 1) return words[at++];
  return tag === 2 ? string(word >>> 3) : readOther(tag, word >>> 3);
}

/** Holds one message at a time. A status is twice the message's length in words, plus 1 if it has text. */
class Inbox {
  words: Float64Array = new Float64Array(256);

  open(status: number): void {
    if (status >>> 1 > this.words.length) op_receive(this.words = new Float64Array(status));
    words = this.words;
    text = status & 1 ? op_received_text() : "";
    at = textAt = 0;
  }
}

const requests = new Inbox();
export const replies = new Inbox();

/** Starts on the message that comes with a call from the host, and returns its first value. */
export function readRequest(): unknown {
  requests.open(op_receive(requests.words));
  return read();
}

/** The value that an op has answered with. The place in the request is kept. */
export function readReply(status: number = op_receive(replies.words)): unknown {
  const keptWords = words, keptAt = at, keptText = text, keptTextAt = textAt;
  try {
    replies.open(status);
    return read();
  } finally {
    words = keptWords, at = keptAt, text = keptText, textAt = keptTextAt;
  }
}
