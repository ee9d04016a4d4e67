// Runs program.wasm, which imports one function, and collects what it writes in results.bin.
const fs = require("fs");
const results = fs.openSync("results.bin", "w");
const write = (start, bytes) => fs.writeSync(results, new Uint8Array(instance.exports.memory.buffer, start, bytes));
const instance = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync("program.wasm")), { env: { write } });
instance.exports.run();
