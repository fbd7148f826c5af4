package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/redis/go-redis/v9"
)

// redis starts redis-server, and returns the ways to call it that may be the
// fastest: a connection for each caller, and go-redis's automatic pipelining.
func (l *lab) redis(callers int) ([]system, error) {
	addresses, err := freeAddresses(1)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(l.scratch, "redis")
	if err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(addresses[0])
	path := filepath.Join(os.TempDir(), "bench-redis-"+port+".sock") // one under dir could be too long
	l.atEnd(func() { os.Remove(path) })
	// No snapshots and no rewrites of the log: they would only slow it down.
	p, err := l.start(nil, "redis-server", "--bind", host, "--port", port, "--dir", dir, "--unixsocket", path,
		"--appendonly", "yes", "--appendfsync", "always", "--save", "", "--auto-aof-rewrite-percentage", "0")
	if err != nil {
		return nil, fmt.Errorf("%w: install redis-server, or leave it out with -peers", err)
	}
	if _, err := l.logged(p, "Ready to accept connections"); err != nil {
		return nil, err
	}
	options := &redis.Options{
		Addr: addresses[0], PoolSize: callers, MaxRetries: -1, ReadTimeout: time.Minute, WriteTimeout: time.Minute,
	}
	if !l.noSocket {
		options.Network, options.Addr = "unix", path
	}
	c := redis.NewClient(options)
	l.atEnd(func() { c.Close() })
	ways := []system{l.redisWay("Redis", p, c, c)}
	if callers > 1 {
		auto, err := c.AutoPipeline()
		if err != nil {
			return nil, err
		}
		l.atEnd(func() { auto.Close() })
		ways = append(ways, l.redisWay("Redis auto-pipelined", p, c, auto))
	}
	return ways, nil
}

// redisWay returns one way to call Redis, with its own stream named key. A session is a consumer group.
func (l *lab) redisWay(key string, p *process, c *redis.Client, calls redis.StreamCmdable) system {
	add := func(to redis.StreamCmdable, number int) *redis.StringCmd {
		return to.XAdd(l.ctx, &redis.XAddArgs{Stream: key, Values: []string{"e", payloads[number%poolSize]}})
	}
	after := "-"
	return system{
		name: key, servers: []*process{p},
		append: func(first, n int) error {
			if n == 1 {
				return add(calls, first).Err()
			}
			pipe := c.Pipeline()
			for i := range n {
				add(pipe, first+i)
			}
			_, err := pipe.Exec(l.ctx)
			return err
		},
		readBack: func() (read tally, err error) {
			for {
				page, err := c.XRangeN(l.ctx, key, after, "+", 10_000).Result()
				if err != nil || len(page) == 0 {
					return read, err
				}
				for _, m := range page {
					read.add(fmt.Sprint(m.Values["e"]))
				}
				after = "(" + page[len(page)-1].ID
			}
		},
		reader: func(name string) (reader, error) {
			args := &redis.XReadGroupArgs{
				Group: name, Consumer: name, Streams: []string{key, ">"}, Count: perRead, Block: -1, NoAck: true,
			}
			return reader{
				next: func(first int) error {
					streams, err := calls.XReadGroup(l.ctx, args).Result()
					if err != nil {
						return err
					}
					got := streams[0].Messages
					matches := func(i, number int) bool { return got[i].Values["e"] == payloads[number] }
					return checkRead(first, len(got), matches)
				},
				position: func() (int, error) {
					groups, err := c.XInfoGroups(l.ctx, key).Result()
					for _, g := range groups {
						if g.Name == name {
							return int(g.EntriesRead), nil
						}
					}
					return 0, errors.Join(err, fmt.Errorf("there is no group %q", name))
				},
			}, c.XGroupCreate(l.ctx, key, name, "0").Err()
		},
	}
}
