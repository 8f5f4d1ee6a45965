// Runs the model in the current folder in onnxruntime-web's WebAssembly build. See runtimes.py.
const fs = require("node:fs");
const ort = require("onnxruntime-web");

const ARRAYS = { float32: Float32Array, int64: BigInt64Array, int32: Int32Array, bool: Uint8Array };

function read({ dtype, shape, file }) {
  return new ort.Tensor(dtype, new ARRAYS[dtype](new Uint8Array(fs.readFileSync(file)).buffer), shape);
}

async function main() {
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(fs.readFileSync("model.onnx"));
  const results = [];
  for (const inputs of JSON.parse(fs.readFileSync("inputs.json"))) {
    const outputs = await session.run(Object.fromEntries(inputs.map((x) => [x.name, read(x)])));
    results.push(
      session.outputNames.map((name, at) => {
        const file = `${results.length}-${at}.out`;
        fs.writeFileSync(file, outputs[name].data);
        return { dtype: outputs[name].type, shape: outputs[name].dims, file };
      }),
    );
  }
  fs.writeFileSync("outputs.json", JSON.stringify(results));
}

main();
