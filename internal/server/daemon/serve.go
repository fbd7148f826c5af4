package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"

	"google.golang.org/grpc/grpclog"

	"github.com/sledmesh/sledmesh/internal/platform/secret"
	"github.com/sledmesh/sledmesh/internal/platform/version"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/scope"
)

type serveCommand struct {
	Name       string `help:"This node's name: 1 to 64 of a-z 0-9 . _ -. It is fixed at the first start. Default: the host's name; for a gateway, with \"-gateway\"." placeholder:"NAME"`
	MinFreeMib uint32 `help:"Refuse writes while the disk has fewer MiB free." default:"256"`

	memoryFlags

	Port        int    `group:"Network" help:"gRPC port. HTTP, peers and gossip take the next three. 0 picks free ones." default:"${port}"`
	APIHost     string `group:"Network" name:"api-host" help:"Address that gRPC and HTTP listen on." default:"127.0.0.1"`
	ClusterHost string `group:"Network" help:"Address that the peer and gossip ports listen on." default:"127.0.0.1"`
	Advertise   string `group:"Network" help:"Address at which other members reach this one; with :PORT if they see another --port. Default: --cluster-host, or the host's name if that is 0.0.0.0." placeholder:"HOST[:PORT]"`

	OutboundOnly *bool `group:"Network" negatable:"" help:"Listen on no cluster port, and dial two of the other members, through HTTPS_PROXY if it is set. For laptops and runners behind NAT. A member remembers this."`

	accessFlags

	Join       string   `group:"Cluster" xor:"join" help:"Join the cluster that made this invite. A member of it ignores the flag." placeholder:"TOKEN"`
	JoinFile   string   `group:"Cluster" xor:"join" help:"The same, with the invite in a file. Waits two minutes for the file and the inviter." placeholder:"FILE"`
	InviteFile string   `group:"Cluster" help:"Keep a reusable invite in this file." placeholder:"FILE"`
	Seed       []string `group:"Cluster" help:"A member's peer address, to try when the remembered ones do not answer." placeholder:"HOST:PORT"`

	Ephemeral bool `group:"Cluster" help:"For CI runners: join under a new name, with a temporary data directory. On SIGTERM, hand everything over to the cluster and retire."`

	promptFlags

	gitHubFlags

	LogFormat string     `group:"Logging" help:"text or json." enum:"text,json" default:"text"`
	LogLevel  slog.Level `group:"Logging" help:"debug, info, warn or error." default:"info"`
}

func (c *serveCommand) Run(in *invocation) error {
	config, err := c.config(in)
	if err != nil {
		return err
	}
	if c.Ephemeral {
		return serveEphemeral(in, config)
	}
	return serve(in, config)
}

// serve runs a node until it is told to stop, or its disk fails.
func serve(in *invocation, config node.Config) error {
	// The HTTP routes would otherwise write a line of plain text for each watcher that hangs up.
	grpcErrors := slog.NewLogLogger(config.Logger.Handler(), slog.LevelDebug).Writer()
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, grpcErrors))
	// The live heap is a few MB, so under load the garbage collector would run hundreds of times a
	// second. The ballast makes the heap look larger. Nothing touches it, so it takes no real memory.
	ballast := make([]byte, 24<<20)
	defer func() { runtime.KeepAlive(ballast) }()
	n, err := node.Start(in.ctx, config)
	if errors.Is(err, context.Canceled) && !errors.Is(err, node.ErrNotHandedOver) {
		return nil
	}
	if err != nil {
		return err
	}
	self := n.Roster.View().Self
	if self.OutboundOnly() { // The garbage that a ballast allows does take memory, which a laptop has better uses for.
		ballast = nil
		debug.FreeOSMemory()
	}
	n.Peers.Go(releaseWhileIdle)
	config.Logger.Info("ready", "name", self.Name, "grpc", n.GRPCAddress, "http", n.HTTPAddress,
		"peers", self.PeerAddress, "gossip", self.GossipAddress, "data", config.Dir, "version", version.String(),
		"memory_budget_mib", config.Memory.Stats().Limit>>20)
	select {
	case <-in.ctx.Done():
	case <-n.Store.Failed():
	}
	config.Logger.Info("stopping")
	closeErr := n.Close()
	if err := n.Store.Err(); err != nil && !errors.Is(closeErr, node.ErrNotHandedOver) {
		return err
	}
	return closeErr
}

func (c *serveCommand) config(in *invocation) (config node.Config, err error) {
	config = node.Config{
		EngineConfig: node.EngineConfig{
			Dir:         in.data,
			DefaultName: defaultName(in.Gateway),
			Gateway:     in.Gateway,
			MinFree:     uint64(c.MinFreeMib) << 20,
			Seeds:       c.Seed,
			Logger:      c.logger(),
		},
		Port:         c.Port,
		APIHost:      c.APIHost,
		ClusterHost:  c.ClusterHost,
		Advertise:    c.Advertise,
		OutboundOnly: c.OutboundOnly,
		Join:         c.Join,
		JoinFile:     c.JoinFile,
		InviteFile:   c.InviteFile,
	}
	config.Memory, err = c.applyMemory(config.Logger)
	if err != nil {
		return config, err
	}
	config.Prompts, err = c.promptConfig()
	if err != nil {
		return config, err
	}
	secretFiles := map[string]string{
		"--join-file":        c.JoinFile,
		"--invite-file":      c.InviteFile,
		"--admin-token-file": c.AdminTokenFile,
	}
	for flag, file := range secretFiles {
		if secret.In(file) {
			return config, fmt.Errorf("%s takes a file's name, not the secret itself", flag)
		}
	}
	if c.Name != "" {
		config.Name, err = scope.SledName(c.Name)
		if err != nil {
			return config, fmt.Errorf("--name: %w", err)
		}
	}
	if err := c.applyAccess(&config); err != nil {
		return config, err
	}
	config.API.Hook = in.hook
	config.API.GitHubSecret, err = c.gitHubSecret()
	return config, err
}

func (c *serveCommand) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	if c.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

// defaultName derives a valid node name from the host's name.
func defaultName(gateway bool) string {
	host, _ := os.Hostname()
	name := regexp.MustCompile(`[^a-z0-9._-]+`).ReplaceAllString(strings.ToLower(host), "-")
	name = name[:min(len(name), 56)]
	if name == "" {
		name = "sled"
	}
	if gateway {
		return name + "-gateway"
	}
	return name
}
