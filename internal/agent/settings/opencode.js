// Joins opencode's sessions to a sledmesh cluster. "sledctl hook install opencode" wrote
// this file and will replace it, so do not edit it. "sledctl hook uninstall opencode" removes it.
import { spawn } from "node:child_process"

const sledmesh = {}

const [program, ...flags] = sledmesh.command
// "opencode run" exits when its turn ends, so a wake would start a turn that never finishes.
const wakes = flags.includes("--wake") && !process.argv.includes("run")
const wakeStatus = 2

// run resolves to the outcome of one hook call.
function run(input, moreFlags, options) {
  return new Promise((resolve) => {
    const child = spawn(program, [...flags, ...moreFlags], options)
    const outcome = { stdout: "", stderr: "" }
    child.stdout.setEncoding("utf8").on("data", (text) => (outcome.stdout += text))
    child.stderr.setEncoding("utf8").on("data", (text) => (outcome.stderr += text))
    child.on("error", () => resolve(outcome)).on("close", (status) => resolve({ ...outcome, status }))
    child.stdin.on("error", () => {})
    child.stdin.end(JSON.stringify(input))
  })
}

export const Sledmesh = async ({ client, directory }) => {
  const roots = new Map() // for each session, the one at the top of its chain of parents
  const open = new Map() // for each such root that has had a prompt, the agent and model of its last one
  const created = new Set() // the sessions that this process has made, until their first prompt
  const warnings = new Map() // for each running edit, what to add to its result
  let idleReports = Promise.resolve() // opencode does not wait for these, and a later report must not pass them

  async function rootOf(id) {
    if (!roots.has(id)) {
      const parent = (await client.session.get({ path: { id } }).catch(() => {}))?.data?.parentID
      roots.set(id, parent ? await rootOf(parent) : id)
    }
    return roots.get(id)
  }

  async function inputFor(event, sessionID) {
    return { hook_event_name: event, session_id: await rootOf(sessionID), agent_id: sessionID, cwd: directory }
  }

  // After any failure the answer is {}, so that opencode goes on as usual.
  async function ask(event, sessionID, fields) {
    if (!sledmesh.events.includes(event)) return {}
    const answer = await run({ ...(await inputFor(event, sessionID)), ...fields }, [], { timeout: 5000 })
      .then(({ stdout }) => JSON.parse(stdout))
      .catch(() => ({}))
    if (answer.systemMessage) {
      client.tui.showToast({ body: { message: answer.systemMessage, variant: "warning" } }).catch(() => {})
    }
    return answer.hookSpecificOutput ?? {}
  }

  // The waiter ends by itself at the session's next prompt or its end, and with this process.
  // It is detached so that it outlives a kill of the process group, and can report that.
  async function wakeForMail(id) {
    const input = await inputFor("session.idle", id)
    const { status, stderr: text } = await run(input, [`--wait=${process.pid}`], { detached: true })
    if (status !== wakeStatus || !open.has(id)) return
    const parts = [{ type: "text", text: text.trim() }]
    await client.session.promptAsync({ path: { id }, body: { ...open.get(id), parts } })
  }

  async function close(id) {
    if (!open.delete(id)) return
    await idleReports
    await ask("session.deleted", id)
  }

  return {
    // The part is stored with the message, so it is still there when the session is resumed.
    "chat.message": async ({ sessionID, variant }, { message, parts }) => {
      if ((await rootOf(sessionID)) === sessionID) {
        open.set(sessionID, { agent: message.agent, model: message.model, variant })
      }
      await idleReports
      const source = created.delete(sessionID) ? "startup" : undefined
      const { additionalContext: text } = await ask("chat.message", sessionID, { source })
      if (!text) return
      // Parts are ordered by their ids, and this one must come last.
      const id = (parts.at(-1)?.id ?? `prt_${message.id}`) + "s"
      parts.push({ id, sessionID, messageID: message.id, type: "text", synthetic: true, text })
    },

    "experimental.session.compacting": async ({ sessionID }) => {
      await ask("experimental.session.compacting", sessionID)
    },

    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      const answer = await ask("tool.execute.before", sessionID, { tool_name: tool, tool_input: args })
      if (answer.permissionDecision === "deny") throw new Error(answer.permissionDecisionReason)
      if (answer.additionalContext) warnings.set(callID, answer.additionalContext)
      if (args) Object.assign(args, answer.updatedInput)
    },

    // An MCP tool's result has another form, and may be cut after this point. Events wait for the next call.
    "tool.execute.after": async ({ sessionID, callID }, result) => {
      const warning = warnings.get(callID)
      warnings.delete(callID)
      if (typeof result?.output !== "string") return
      const { additionalContext: text } = await ask("tool.execute.after", sessionID)
      result.output = [result.output, ...[warning, text].filter(Boolean)].join("\n\n")
    },

    event: async ({ event: { type, properties } }) => {
      if (type === "session.created") created.add(properties.info.id)
      if (type === "session.deleted") await close(properties.info.id)
      if (type !== "session.idle" || !open.has(properties.sessionID)) return
      if (wakes) wakeForMail(properties.sessionID).catch(() => {})
      idleReports = idleReports.then(() => ask("session.idle", properties.sessionID))
    },

    dispose: async () => {
      await Promise.all([...open.keys()].map(close))
    },

    // With this, "sledctl log" in the agent's shell logs as its session.
    "shell.env": async ({ sessionID }, { env }) => {
      if (!sessionID) return
      const root = await rootOf(sessionID)
      env.SLEDMESH_OPENCODE_SESSION = root === sessionID ? root : `${root}/${sessionID}`
    },
  }
}
