// Writes the golden cases that TensorFlow.js itself saves and computes.
// Usage, after `npm install @tensorflow/tfjs@4`: node make.js OUT_DIR [NAME...], and then finish.py.
const fs = require("fs");
const tf = require("@tensorflow/tfjs");
const L = tf.layers;

let state = 1;
const uniform = () => (state = (state * 48271) % 2147483647) / 2147483647;
const draw = (shape, f) => tf.tensor(Array.from({ length: tf.util.sizeFromShape(shape) }, f), shape);
const floats = (shape) => draw(shape, () => 4 * uniform() - 2);
const ids = (shape) => draw(shape, () => (uniform() < 0.35 ? 0 : Math.floor(1 + 8 * uniform())));
const chain = (x, ...layers) => layers.reduce((y, layer) => layer.apply(y), x);
const sequential = (...layers) => tf.sequential({ layers });

function functional(shapes, build) {
  const inputs = shapes.map((shape) => tf.input({ shape }));
  return tf.model({ inputs, outputs: build(...inputs) });
}

const CASES = {
  "teachable-machine": {
    about: "A Sequential of two, the first around a functional model, as Teachable Machine nests them",
    build() {
      const base = functional([[9, 9, 3]], (x) => {
        const y = chain(
          x,
          L.zeroPadding2d({ padding: [[0, 1], [0, 1]], name: "Conv1_pad" }),
          L.conv2d({ filters: 4, kernelSize: 3, strides: 2, useBias: false, name: "Conv1" }),
          L.batchNormalization({ name: "Conv1/bn" }),
          L.reLU({ maxValue: 6 }),
        );
        const z = chain(y, L.depthwiseConv2d({ kernelSize: 3, padding: "same" }), L.batchNormalization());
        return L.add().apply([y, z]);
      });
      const head = sequential(
        L.dense({ inputShape: [4], units: 5, activation: "relu" }),
        L.dense({ units: 3, useBias: false, activation: "softmax" }),
      );
      return sequential(sequential(base, L.globalAveragePooling2d({})), head);
    },
  },
  images: {
    about: "Bilinear upsampling has TensorFlow 1's grid, and a depthwise kernel ignores its dilation",
    build: () =>
      functional([[5, 6, 2]], (x) => [
        L.upSampling2d({ size: [2, 3], interpolation: "bilinear" }).apply(x),
        chain(x, L.upSampling2d({}), L.cropping2D({ cropping: [[1, 2], [3, 0]] })),
        L.depthwiseConv2d({ kernelSize: 2, dilationRate: 2, depthMultiplier: 2, padding: "same" }).apply(x),
        L.conv2d({ filters: 2, kernelSize: 2, dilationRate: 2, activation: "hardSigmoid" }).apply(x),
        L.separableConv2d({ filters: 3, kernelSize: 2, activation: "swish" }).apply(x),
        L.conv2dTranspose({ filters: 2, kernelSize: 3, strides: 2, padding: "same" }).apply(x),
        chain(x, L.averagePooling2d({ poolSize: 3, strides: 2, padding: "same" }), L.prelu({ sharedAxes: [1] })),
        chain(x, L.rescaling({ scale: 0.5, offset: 1 }), L.maxPooling2d({}), L.flatten()),
      ]),
  },
  sequences: {
    about: "Each recurrent layer with its defaults, and wrappers",
    build: () =>
      functional([[4, 3]], (x) => {
        const [, h, c] = L.lstm({ units: 2, returnState: true }).apply(x);
        const inner = sequential(L.dense({ inputShape: [3], units: 2 }), L.batchNormalization(), L.dense({ units: 2 }));
        return [
          L.lstm({ units: 2 }).apply(x, { initialState: [h, c] }),
          L.gru({ units: 2, goBackwards: true }).apply(x),
          L.bidirectional({ layer: L.simpleRNN({ units: 2, returnSequences: true }) }).apply(x),
          L.rnn({ cell: [L.lstmCell({ units: 3 }), L.gruCell({ units: 2 })] }).apply(x),
          L.timeDistributed({ layer: L.dense({ units: 2, activation: "mish" }) }).apply(x),
          L.timeDistributed({ layer: inner }).apply(x),
          chain(x, L.conv1d({ filters: 2, kernelSize: 2 }), L.maxPooling1d({ poolSize: 2 }), L.layerNormalization()),
          L.dot({ axes: -1, normalize: true }).apply([h, c]),
          chain(x, L.permute({ dims: [2, 1] }), L.leakyReLU(), L.elu(), L.softmax({ axis: -1 }), L.activation({ activation: "gelu" })),
        ];
      }),
  },
  masks: {
    about: "A masked step repeats the state, in both directions, and pooling ignores the mask",
    input: ids,
    build: () =>
      sequential(
        L.embedding({ inputDim: 9, outputDim: 3, inputLength: 6, maskZero: true }),
        L.dropout({ rate: 0.2 }),
        L.bidirectional({ layer: L.lstm({ units: 2, returnSequences: true }) }),
        L.gru({ units: 3, returnSequences: true }),
        L.globalAveragePooling1d(),
      ),
  },
  trained: {
    about: "Saved with its optimizer's weights",
    build: () => sequential(L.dense({ inputShape: [3], units: 4, activation: "tanh" }), L.dense({ units: 2 })),
    async after(model) {
      model.compile({ optimizer: "adam", loss: "meanSquaredError" });
      await model.fit(floats([4, 3]), floats([4, 2]), { verbose: 0, shuffle: false });
    },
  },
};

async function write(name, { about, build, input = floats, after }, out) {
  const model = build();
  for (const weight of model.weights) {
    weight.write(draw(weight.shape, () => (/variance/.test(weight.name) ? 0.5 + uniform() : 1.6 * uniform() - 0.8)));
  }
  if (after) await after(model);
  const folder = `${out}/${name}`;
  fs.mkdirSync(folder, { recursive: true });
  const save = ({ weightData, weightSpecs, ...rest }) => {
    const weightsManifest = [{ paths: ["./weights.bin"], weights: weightSpecs }];
    fs.writeFileSync(`${folder}/model.json`, JSON.stringify({ ...rest, weightsManifest }));
    fs.writeFileSync(`${folder}/weights.bin`, Buffer.from(weightData));
  };
  await model.save(tf.io.withSaveHandler(save), { includeOptimizer: true });
  const inputs = model.inputs.map((x) => input([3, ...x.shape.slice(1)]));
  const outputs = [model.predict(inputs)].flat();
  const [x, y] = [inputs, outputs].map((tensors) => tensors.map((tensor) => tensor.arraySync()));
  fs.writeFileSync(`${folder}/io.json`, JSON.stringify({ about, in: x, out: y }));
}

async function main(out, ...names) {
  for (const [name, row] of Object.entries(CASES)) {
    if (!names.length || names.includes(name)) await write(name, row, out);
  }
}

main(...process.argv.slice(2));
