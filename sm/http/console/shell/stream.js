// Server-sent events, read with fetch because an EventSource cannot send a token.

/**
 * The name of each message of a stream, with its JSON.
 * @param {Response} reply
 * @returns {AsyncGenerator<{name: string, data: any}>}
 */
export async function* messages(reply) {
  const reader = reply.body?.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  while (reader) {
    const { done, value } = await reader.read();
    if (done) {
      return;
    }
    const blocks = (pending + value).split("\n\n");
    pending = blocks.pop() ?? "";
    for (const block of blocks) {
      const lines = block.split("\n");
      const field = (/** @type {string} */ name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
      yield { name: field("event:")?.trim() ?? "", data: JSON.parse(field("data:") ?? "null") };
    }
  }
}
