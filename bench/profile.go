package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime/pprof"
)

const profileSeconds = 8

// profile repeats a round, if -profile asks, while it takes processor profiles
// of the row's first node and of this program. They go in files named for the row.
func (l *lab) profile(round func(n int) error) (err error) {
	if l.profiles == "" {
		return nil
	}
	own, err := os.Create(filepath.Join(l.profiles, l.row+".client.pprof"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, own.Close()) }()
	if err := pprof.StartCPUProfile(own); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	done := make(chan error, 1)
	go func() { done <- l.fetchProfile() }()
	for n := 0; err == nil && len(done) == 0; n++ {
		err = round(n)
	}
	return errors.Join(err, <-done)
}

func (l *lab) fetchProfile() error {
	url := fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%d", l.firstHTTP, profileSeconds)
	req, err := http.NewRequestWithContext(l.ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		return errors.Join(err, fmt.Errorf("take a profile: %s: %.200s", resp.Status, body))
	}
	return os.WriteFile(filepath.Join(l.profiles, l.row+".node.pprof"), body, 0o644)
}
