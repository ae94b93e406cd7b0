// Stands in for every `flow/...` module, so that a module runs whether or not its types were generated.

export class IDerivation {
  flush(): Promise<unknown[]> {
    return Promise.resolve([]);
  }

  startCommit(): object {
    return {};
  }

  reset(): Promise<void> {
    return Promise.resolve();
  }
}

// So that a check of the user's class can tell these from its own.
const { flush, startCommit, reset } = IDerivation.prototype;
for (const method of [flush, startCommit, reset]) Object.assign(method, { isDefault: true });
