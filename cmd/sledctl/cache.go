package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type cacheCmd struct {
	Session string `arg:"" help:"The session's id."`
}

// cacheSummary is what "sledctl cache --json" prints.
type cacheSummary struct {
	Responses int `json:"responses"`
	// Unknown is how many of the responses did not say what they read. The token counts leave them out.
	Unknown     int    `json:"responses_without_counts"`
	Compactions int    `json:"compactions"`
	Read        uint64 `json:"read_tokens"`
	Written     uint64 `json:"written_tokens"`
	Uncached    uint64 `json:"uncached_tokens"`
	// HitRate is Read as a share of all prompt tokens.
	HitRate  float64     `json:"hit_rate"`
	Wasted   uint64      `json:"wasted_tokens"`
	Warnings []cacheMiss `json:"warnings"`
}

// cacheMiss is a warning, with the cost of its response and of the later ones that went on missing.
type cacheMiss struct {
	Time       string `json:"time"`
	Model      string `json:"model"`
	Request    uint32 `json:"request_number"`
	Cause      string `json:"cause"`
	Difference string `json:"difference"`
	Message    string `json:"message"`
	Wasted     uint64 `json:"wasted_tokens"`
	Responses  int    `json:"responses"`
}

// missKey identifies the warning that explains a miss.
type missKey struct {
	model    string
	warnedAt uint32
}

// advice says what to do about each cause, where its warning does not.
var advice = map[string]string{
	"expired":        "Send requests more often, or ask the provider to keep the cache for longer.",
	"prefix_changed": "Keep the start of the request the same, and put what changes in a new message at its end.",
	"provider":       "Look for a gateway that changes requests or spreads them out, or a server with few slots.",
	"unknown":        `To learn the cause, use "sledctl usage --request" or "sledctl proxy".`,
}

func (c *cacheCmd) Run(ctx context.Context, a *app) error {
	s, err := c.sum(ctx, a)
	if err != nil {
		return err
	}
	if a.JSON {
		text, err := json.Marshal(s)
		if err == nil {
			_, err = fmt.Fprintln(a.stdout, phrase.SafeJSON(text))
		}
		return err
	}
	if s.Responses == 0 {
		return a.say(`No usage has been reported. "sledctl usage" and "sledctl proxy" report it.`)
	}
	return a.table(s.rows()...)
}

func (c *cacheCmd) sum(ctx context.Context, a *app) (*cacheSummary, error) {
	entries := listing[*pb.ListUsageResponse, *pb.UsageEntry]{
		fetch: func(ctx context.Context, size int32, token string) (*pb.ListUsageResponse, error) {
			return a.client.Prompts().ListUsage(ctx,
				&pb.ListUsageRequest{Session: c.Session, PageSize: size, PageToken: token})
		},
		items: (*pb.ListUsageResponse).GetEntries,
	}
	s := &cacheSummary{Warnings: []cacheMiss{}}
	unexplained := map[missKey]cacheMiss{}
	err := entries.each(ctx, a, func(page *pb.ListUsageResponse, _ bool) error {
		for _, e := range page.GetEntries() {
			s.add(e, unexplained)
		}
		return nil
	})
	slices.Reverse(s.Warnings)
	s.HitRate = float64(s.Read) / float64(max(s.Read+s.Written+s.Uncached, 1))
	return s, err
}

// add counts an entry. Entries come newest first, so unexplained holds the cost of misses
// until the warning that explains them is reached.
func (s *cacheSummary) add(e *pb.UsageEntry, unexplained map[missKey]cacheMiss) {
	r := e.GetReport()
	if r == nil {
		s.Compactions++
		return
	}
	s.Responses++
	if r.GetSkipped() || r.GetCacheUnknown() {
		s.Unknown++
		return
	}
	s.Read += uint64(r.GetReadTokens())
	s.Written += uint64(r.GetWrittenTokens())
	s.Uncached += uint64(r.GetUncachedTokens())
	s.Wasted += uint64(r.GetWastedTokens())
	if r.GetWastedTokens() == 0 && len(r.GetWarnings()) == 0 {
		return
	}
	key := missKey{e.GetModel(), r.GetWarnedAt()}
	miss := unexplained[key]
	miss.Wasted += uint64(r.GetWastedTokens())
	miss.Responses++
	unexplained[key] = miss
	for _, w := range r.GetWarnings() {
		miss.Time, miss.Model, miss.Request = formatTime(e.GetTime()), e.GetModel(), r.GetRequestNumber()
		miss.Cause, miss.Difference, miss.Message = w.GetCause(), w.GetDifference(), w.GetMessage()
		s.Warnings = append(s.Warnings, miss)
		delete(unexplained, key)
	}
}

func (s *cacheSummary) rows() [][]string {
	responses := fmt.Sprint(s.Responses)
	if s.Unknown > 0 {
		responses += fmt.Sprintf(", of which %d did not say what they read from the cache", s.Unknown)
	}
	rows := [][]string{{"Responses", responses}}
	if s.Unknown == s.Responses {
		return rows
	}
	rows = append(rows,
		[]string{"Read", fmt.Sprintf("%s (a hit rate of %.1f%%)", count(s.Read, "token"), 100*s.HitRate)},
		[]string{"Written", count(s.Written, "token")},
		[]string{"Uncached", count(s.Uncached, "token")},
		[]string{"Cost of misses", fmt.Sprintf("%s processed again (%.1f%% of all prompt tokens)",
			count(s.Wasted, "token"), 100*float64(s.Wasted)/float64(s.Read+s.Written+s.Uncached))},
		[]string{"Compactions", fmt.Sprint(s.Compactions)},
		[]string{"Warnings", fmt.Sprint(len(s.Warnings))})
	advised := map[string]bool{}
	for _, w := range s.Warnings {
		title := fmt.Sprintf("%s  %s  %s", w.Time, w.Model, w.Cause)
		if w.Wasted > 0 {
			title += fmt.Sprintf(", which cost %s in %s", count(w.Wasted, "token"), count(w.Responses, "request"))
		}
		rows = append(rows, []string{""}, []string{title}, []string{"  " + w.Message})
		if text, ok := advice[w.Cause]; ok && !advised[w.Cause] {
			rows = append(rows, []string{"  " + text})
			advised[w.Cause] = true
		}
	}
	return rows
}
