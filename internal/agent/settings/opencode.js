// Gives opencode's sessions the events of a sledmesh cluster. "sledctl hook install opencode" wrote
// this file and will replace it, so do not edit it. "sledctl hook uninstall opencode" removes it.
import { execFile } from "node:child_process"

const sledmesh = {}

// runHook resolves to the hook's answer. After any failure that is {}, so that opencode goes on as usual.
function runHook(input) {
  const [program, ...args] = sledmesh.command
  return new Promise((resolve) => {
    const child = execFile(program, args, { timeout: 5000 }, (_, stdout) => resolve(stdout))
    child.stdin.on("error", () => {})
    child.stdin.end(JSON.stringify(input))
  })
    .then(JSON.parse)
    .catch(() => ({}))
}

export const Sledmesh = async ({ client }) => {
  async function ask(event, sessionID, fields) {
    if (!sledmesh.events.includes(event)) return {}
    const answer = await runHook({ hook_event_name: event, session_id: sessionID, ...fields })
    if (answer.systemMessage) {
      client.tui.showToast({ body: { message: answer.systemMessage, variant: "warning" } }).catch(() => {})
    }
    return answer.hookSpecificOutput ?? {}
  }

  return {
    // The part is stored with the message, so it is still there when the session is resumed.
    "chat.message": async ({ sessionID }, { message, parts }) => {
      const { additionalContext: text } = await ask("chat.message", sessionID)
      if (!text) return
      // Parts are ordered by their ids, and this one must come last.
      const id = (parts.at(-1)?.id ?? `prt_${message.id}`) + "s"
      parts.push({ id, sessionID, messageID: message.id, type: "text", synthetic: true, text })
    },

    "experimental.session.compacting": async ({ sessionID }) => {
      await ask("experimental.session.compacting", sessionID)
    },

    "tool.execute.before": async ({ tool, sessionID }, { args }) => {
      if (!tool.startsWith("sledmesh_") || !args) return
      const { updatedInput } = await ask("tool.execute.before", sessionID, { tool_name: tool, tool_input: args })
      Object.assign(args, updatedInput)
    },

    // An MCP tool's result has another form, and may be cut after this point. Events wait for the next call.
    "tool.execute.after": async ({ sessionID }, result) => {
      if (typeof result?.output !== "string") return
      const { additionalContext: text } = await ask("tool.execute.after", sessionID)
      if (text) result.output += "\n\n" + text
    },

    // With this, "sledctl log" in the agent's shell logs as its session.
    "shell.env": async ({ sessionID }, { env }) => {
      if (sessionID) env.SLEDMESH_OPENCODE_SESSION = sessionID
    },
  }
}
