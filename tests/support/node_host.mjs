// Runs a model in node-llama-cpp's own libraries. The request has `model`, `threads`, and one of:
//   text               gives the probabilities after each of its tokens, which are decoded one at a time
//   prompt, generated  gives the tokens a second for so many of each
const {getLlama} = await import(`${process.env.TMAC_TEST_NODE}/node_modules/node-llama-cpp/dist/index.js`);
const request = JSON.parse(process.argv[2]);

const llama = await getLlama({gpu: false, build: "never", skipDownload: true, maxThreads: request.threads});
const model = await llama.loadModel({modelPath: request.model, useMmap: request.mmap ?? true});
const context = await model.createContext({contextSize: 1024, threads: request.threads, flashAttention: request.flash ?? true});
const sequence = context.getSequence();

async function probabilities(token) {
    const options = {temperature: 1, topK: 0, topP: 1, minP: 0};
    const [result] = await sequence.controlledEvaluate([[token, {generateNext: {probabilities: true, options}}]]);
    const row = new Array(result.next.probabilities.size).fill(0);
    for (const [next, probability] of result.next.probabilities) row[next] = probability;
    return row;
}

async function rate(count, work) {
    const start = performance.now();
    await work();
    return 1000 * count / (performance.now() - start);
}

async function decode(count) {
    for await (const token of sequence.evaluate([300], {temperature: 0, yieldEogToken: true})) if (!--count) break;
}

if (request.text) {
    const rows = [];
    for (const token of model.tokenize(request.text)) rows.push(await probabilities(token));
    console.log(JSON.stringify(rows));
} else {
    await decode(2); // brings the weights in
    const decoding = await rate(request.generated, () => decode(request.generated));
    await sequence.clearHistory();
    const prompt = Array.from({length: request.prompt}, (_, index) => 300 + index % 100);
    console.log(JSON.stringify({decode: decoding, prefill: await rate(request.prompt, () => sequence.evaluateWithoutGeneratingNewTokens(prompt))}));
}
await llama.dispose();
