// What the host calls: each export reads its request, runs the user's code and sends what that gave.

import { complete, startCalls, tolerateStrayRejections } from "./calls.ts";
// Loaded here, since nothing that a module imports may lead on to our own modules.
import "./commonjs.ts";
import { contextOf, type Lambda } from "./context.ts";
import { forbidClockAndRandomness, limitTextToSplit } from "./globals.ts";
import { ops, signals } from "./ops.ts";
import { copyStrings, read, readReply, readRequest } from "./reader.ts";
import { asDocument, emit, isFull, isSequence, keep, limits, send, tooMuch } from "./writer.ts";

type Members = Record<string, ((argument?: unknown) => unknown) | undefined>;

const { op_step } = ops;

let module: Record<string, unknown>;
let names: string[];
let lambdas: Lambda[];
let instance: Members;
/** The index of the input, or of the timer, whose call is running. */
let input = 0;

const context = contextOf(signals);

function reply(value: unknown, what: string): void {
  emit(0, value, what);
  keep();
  send();
}

export async function load(): Promise<void> {
  const request = readRequest() as { url: string; names: string[]; limits: typeof limits; longestText?: number };
  Object.assign(limits, request.limits);
  if (request.longestText) limitTextToSplit(request.longestText);
  module = await import(request.url);
  names = request.names;
  lambdas = names.map((name) => module[name] as Lambda);
}

/** Replies with the exported functions, and with the methods of the class `Derivation` if there is one. */
export function describe(): void {
  const signatures = (owner: object) => {
    const found = new Map<string, unknown>();
    for (let level = owner; level !== null && level !== Object.prototype; level = Object.getPrototypeOf(level)) {
      for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(level))) {
        if (typeof value !== "function" || found.has(name) || value.isDefault) continue;
        // A wrapper such as `(...args) => inner(...args)` may pass on a context.
        const parameters = value.length === 0 && String(value).includes("...") ? 2 : value.length;
        const isAsync = String(value[Symbol.toStringTag]).startsWith("Async");
        found.set(name, { parameters, isAsync, text: Function.prototype.toString.call(value) });
      }
    }
    return Object.fromEntries(found);
  };
  const type = module.Derivation;
  const methods = typeof type === "function" ? signatures(type.prototype) : null;
  reply({ functions: signatures({ ...module }), methods }, "the module");
}

/** Replies with the text of each transform's function. */
export function showLambdas(): void {
  reply(lambdas.map((lambda) => Function.prototype.toString.call(lambda)), "the module");
}

export function construct(): void {
  copyStrings();
  const state = readRequest(), range = read();
  instance = new (module.Derivation as new (open: unknown) => Members)({ state, range });
  lambdas = names.map((name) => (doc) => instance[name]!({ doc }));
}

function emitDocument(doc: unknown): void {
  emit(input, asDocument(doc), "the output");
}

function emitAll(result: unknown): void {
  if (Array.isArray(result)) {
    if (result.length > limits.documents) throw tooMuch();
    for (let index = 0; index < result.length; index++) emitDocument(result[index]);
  } else if (isSequence(result)) {
    let count = 0;
    for (const doc of result) {
      if (++count > limits.documents) throw tooMuch();
      emitDocument(doc);
    }
  } else {
    emitDocument(result);
  }
  keep();
}

/** The request is the first input's index, the end, and then each input's transform and document. */
export function transform(): void {
  const first = readRequest() as number, end = read() as number;
  try {
    for (input = first; input < end; input++) {
      signals[0] = input;
      const lambda = lambdas[read() as number];
      const result = lambda(read(), context);
      if (result !== undefined && result !== null) emitAll(result);
      if (signals[1] !== 0 || isFull()) break;
    }
  } finally {
    send();
  }
}

/** As `transform`, but the host says before each call whether the next input or a timer comes first. */
export function transformInTime(): void {
  let next = readRequest() as number;
  const end = read() as number, onTimer = module.onTimer as Lambda;
  try {
    while ((input = op_step(next < end)) >= 0) {
      signals[0] = input;
      const isInput = input === next;
      if (isInput) next++;
      const result = isInput ? lambdas[read() as number](read(), context) : onTimer(readReply(), context);
      if (result !== undefined && result !== null) emitAll(result);
      if (signals[1] !== 0 || isFull()) break;
    }
  } finally {
    send();
  }
}

export const becomeAsync = tolerateStrayRejections;

export function exchange(): Promise<void> {
  return startCalls(lambdas);
}

/** As `transformInTime` for a module with async functions, whose documents go through `exchange`. */
export async function fireTimers(): Promise<void> {
  try {
    while ((input = op_step(false)) >= 0) {
      signals[0] = input;
      await complete(input, module.onTimer as Lambda, readReply(), emitDocument);
      keep();
    }
  } finally {
    send();
  }
}

export async function close(): Promise<void> {
  await (module.close as () => unknown)();
}

export function becomeShuffler(): void {
  const lambda = module[readRequest() as string] as Lambda;
  lambdas = names.map(() => lambda);
  forbidClockAndRandomness();
}

/** As `transform`, but gives an array of key parts for each input. */
export function shuffle(): void {
  const first = readRequest() as number, end = read() as number;
  try {
    for (input = first; input < end; input++) {
      signals[0] = input;
      const lambda = lambdas[read() as number];
      const key = lambda(read(), context);
      const parts = Array.isArray(key) ? key : [key];
      if (parts.length === 0 || parts.includes(undefined)) throw new TypeError("the shuffle lambda gave no key");
      emit(input, parts, "the shuffle key");
      keep();
    }
  } finally {
    send();
  }
}

export async function flush(): Promise<void> {
  const result = await instance.flush?.() as Record<string | symbol, unknown> | undefined;
  if (result === undefined || result === null) return;
  input = 0;
  if (typeof result === "object" && Symbol.asyncIterator in result) {
    for await (const doc of result as unknown as AsyncIterable<unknown>) emitAll([doc]);
  } else if (typeof result === "object" && Symbol.iterator in result) {
    emitAll(result);
  } else {
    throw new TypeError(
      "flush must give an array of documents. `{published, state, more}` belongs to Estuary's " +
        "`enable-runtime-v2` API, which is not supported: return state from startCommit",
    );
  }
  send();
}

/** Replies with the updated state and whether it is a merge patch, unless there is none. */
export async function startCommit(): Promise<void> {
  const started = await instance.startCommit?.({ runtimeCheckpoint: {} });
  const state = (started as { state?: { updated?: unknown; mergePatch?: boolean } } | undefined)?.state;
  if (state === undefined || state === null) return;
  if (state.updated === undefined) throw new TypeError("startCommit must give `{state: {updated, mergePatch}}`");
  emit(0, state.updated, "the state");
  reply(Boolean(state.mergePatch), "mergePatch");
}

export async function reset(): Promise<void> {
  await instance.reset?.();
}
