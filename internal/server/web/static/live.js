// Follows the node's server-sent events. It uses fetch, since EventSource cannot send a token.

// The node sends something at least every ten seconds. A longer silence is a dead connection.
const silenceLimit = 45_000;
const [firstPause, longestPause] = [250, 5_000];

// follow calls on.panels with what has changed, and reconnects after each on.lost,
// until signal aborts. on.refused reports an answer that asking again cannot change.
export async function follow(query, token, signal, on) {
  for (let pause = firstPause; !signal.aborted; pause = Math.min(2 * pause, longestPause)) {
    const silent = new AbortController();
    let timer;
    const heard = () => {
      clearTimeout(timer);
      timer = setTimeout(() => silent.abort(), silenceLimit);
    };
    let cause = "";
    try {
      heard();
      const response = await fetch(`dashboard/live?${new URLSearchParams(query)}`, {
        headers: token ? { Authorization: `Bearer ${token}` } : {},
        signal: AbortSignal.any([signal, silent.signal]),
      });
      if (response.ok) {
        for await (const data of messages(response.body, heard)) {
          pause = firstPause;
          queueMicrotask(() => signal.aborted || on.panels(JSON.parse(data))); // so that its faults are not caught below
        }
      } else {
        cause = await response.json().then((body) => body.message, () => `HTTP ${response.status}`);
        if (!signal.aborted && [400, 401, 403].includes(response.status)) return on.refused(response.status, cause);
      }
    } catch {
      // The connection has failed, which is handled like its end.
    } finally {
      clearTimeout(timer);
      silent.abort();
    }
    if (!signal.aborted) on.lost(cause);
    await new Promise((resume) => setTimeout(resume, pause));
  }
}

async function* messages(body, heard) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    heard();
    const whole = (rest + chunk.value).split("\n\n");
    rest = whole.pop();
    for (const message of whole) yield message.slice("data: ".length);
  }
}
