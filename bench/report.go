package main

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// figure is one line of the report. Without a Unit it is a rate, each second.
type figure struct {
	Name  string  `json:"name"`
	Ours  float64 `json:"ours"`
	Peer  float64 `json:"peer,omitempty"`
	Ratio float64 `json:"ratio,omitempty"`
	Unit  string  `json:"unit,omitempty"`

	goal, detail string
}

func (f figure) line() string {
	peer, ratio := "", ""
	if f.Peer != 0 {
		peer = number(f.Peer) + " " + f.Unit
	}
	if f.Ratio != 0 {
		ratio = fmt.Sprintf("%.2f", f.Ratio)
	}
	cells := []string{f.Name, number(f.Ours) + " " + f.Unit, peer, ratio, f.goal, f.detail}
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	return "| " + strings.Join(cells, " | ") + " |"
}

func writeTable(out io.Writer, figures []figure) error {
	lines := []string{"| Row | sledmesh | Faster peer | Ratio | Goal | Detail |", "|---|---|---|---|---|---|"}
	for _, f := range figures {
		lines = append(lines, f.line())
	}
	_, err := fmt.Fprintln(out, strings.Join(lines, "\n"))
	return err
}

func writeJSON(out io.Writer, figures []figure) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(figures)
}

func number(x float64) string {
	if x < 100 {
		return fmt.Sprintf("%.3g", x)
	}
	return fmt.Sprintf("%.0f", x)
}

// samples are repeated measurements of one thing.
type samples []float64

func (s samples) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[min(int(q*float64(len(s))), len(s)-1)]
}

func (s samples) median() float64 { return s.quantile(0.5) }

// String is the median, and the least and the most.
func (s samples) String() string {
	return fmt.Sprintf("%s (%s to %s)", number(s.median()), number(slices.Min(s)), number(slices.Max(s)))
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
