// A connection between the browser and the gateway that can lose or hold back replies.

import { once } from "node:events";
import { createServer, request } from "node:http";

export async function linkTo(origin) {
  const link = {
    /** Awaited once the gateway has answered a write. If it gives false, the connection is cut in place of the reply. */
    delivers: () => true,
    /** The bodies of the writes that reached the gateway. */
    writes: [],
  };
  const server = createServer(async (incoming, outgoing) => {
    const { method, url, headers } = incoming;
    try {
      const body = Buffer.concat(await incoming.toArray());
      const [reply] = await once(request(origin + url, { method, headers, agent: false }).end(body), "response");
      const answer = Buffer.concat(await reply.toArray());
      if (method !== "GET") link.writes.push(String(body));
      if (method !== "GET" && !(await link.delivers())) return outgoing.destroy();
      outgoing.writeHead(reply.statusCode, reply.headers).end(answer);
    } catch {
      outgoing.destroy();
    }
  });
  server.keepAliveTimeout = 0;
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return Object.assign(link, { origin: `http://127.0.0.1:${server.address().port}` });
}
