package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	"github.com/sledmesh/sledmesh/internal/agent/repo"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// heldByAnother is the exit status of a command that was refused because another session holds a claim.
const heldByAnother exitStatus = 3

// projectFlag is the flag of the commands that name a story.
type projectFlag struct {
	Project string `env:"SLEDMESH_PROJECT" placeholder:"NAME" help:"The project. Default: git config sledmesh.project."`
}

func (f projectFlag) project(ctx context.Context) string {
	if f.Project != "" {
		return f.Project
	}
	return repo.Project(ctx, ".")
}

// actorFlags are the flags of the commands that a session runs on a story.
type actorFlags struct {
	Session string `env:"SLEDMESH_SESSION" placeholder:"ID" help:"Who does this. In an agent's shell: that agent."`
	projectFlag
}

var errNoSession = errors.New("say who you are, with --session or SLEDMESH_SESSION")

func (f actorFlags) session() (string, error) {
	if id := cmp.Or(f.Session, agent.Conversation(agent.CallingSession())); id != "" {
		return id, nil
	}
	return "", errNoSession
}

// exitIfHeld reports a refusal for another session's claim, and gives it its own exit status.
func (a *app) exitIfHeld(err error) error {
	if err == nil || fault.From(err).Reason != fault.Claimed {
		return err
	}
	a.notice("%s", phrase.Explain(err))
	return heldByAnother
}
