// The one function that worker.py calls. It takes a request as JSON, and gives the reply as JSON.

const MAX_RESULT_CHARS = 10_000_000;
let isLockedDown = false;

// An empty request asks the running code to continue, and an empty reply says that it has not finished.
function handle(text) {
  if (!text) return goOn();
  const request = parseJson(text);
  if (request.task !== "code" && !isLockedDown) {
    lockDown(everyDeclaration()); // worker.py lists what these files declare.
    isLockedDown = true;
  }
  beginRun(request);
  run.mostChars = MAX_RESULT_CHARS + 2 * text.length;
  /^/.test(""); // Clears RegExp.$1 and its kin.
  if (request.task === "code") {
    startCode();
    return "";
  }
  try {
    return written(evaluateExpression());
  } catch {
    return '{"error":"It threw something that can\'t be read"}';
  }
}

function goOn() {
  if (isLockedDown) run = null;
  const outcome = run && continueCode();
  return outcome ? written(outcome) : "";
}

// Code may have replaced toJSON or an iterator, so the reply around the value is written without them.
function written(outcome) {
  let reply;
  try {
    const fields = entriesOf(outcome);
    const { 0: kind, 1: content } = fields.length ? fields[0] : ["value", undefined];
    const json = writeJson(typeof content === "bigint" ? Number(content) : content);
    reply = json === undefined ? "{}" : `{"${kind}":${json}}`;
  } catch (error) {
    const limit = limitIn(error)?.limit;
    reply = limit ? `{"limit":"${limit}"}` : '{"error":"The result can\'t be written as JSON"}';
  }
  if (run.need) return `{"need":[${writeJson(run.need[0])},${writeJson(run.need[1])}]}`;
  return reply.length > run.mostChars ? '{"limit":"result"}' : reply;
}

const entriesOf = Object.entries;

removeGlobals();
limitBuffers();
setClock();
