import { server } from "./v1.ts";
import { setup } from "./v2.ts";

/** OpenCode 1 calls `server`, and OpenCode 2 calls `setup`. */
export default { id: "portero", server, setup };
