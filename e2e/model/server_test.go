//go:build unix

package model

import (
	"strings"
	"testing"
)

// The other tests rely on what the package comment says of the model.
func TestModelCallsAToolOnceForEachRequestAndThenAnswers(t *testing.T) {
	s := Start(t)
	const script = `
import asyncio, sys
from pydantic_ai import Agent

async def main():
    for model in "openai-chat:tiny", "openai-responses:tiny", "anthropic:tiny":
        calls = []
        def weather(city: str, days: int) -> str:
            "Forecast the weather."
            calls.append((city, days))
            return "sunny"
        agent = Agent(model, tools=[weather])
        if "responses" in model:
            print(calls, (await agent.run(sys.argv[1])).output)
            continue
        async with agent.run_stream(sys.argv[1]) as run:
            print(calls, await run.get_output())

asyncio.run(main())
`
	got := Python(t, []string{
		"OPENAI_BASE_URL=" + s.URL + "/v1", "OPENAI_API_KEY=dummy", "ANTHROPIC_BASE_URL=" + s.URL, "ANTHROPIC_API_KEY=dummy",
	}, "-c", script, "Here "+AskForCall+", and there "+AskForCall).Must(t)
	call := "('" + Reply + "', 1)"
	if want := strings.Repeat("["+call+", "+call+"] "+Reply+"\n", 3); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
