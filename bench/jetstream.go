package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const subject = "events"

// natsServer builds the version that go.mod names. Debian 12's, 2.9, has no sync_interval.
var natsServer = sync.OnceValues(func() (string, error) {
	cmd := exec.Command("go", "tool", "-n", "nats-server")
	cmd.Stderr = os.Stderr
	path, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("build nats-server (run this from bench/): %w", err)
	}
	return strings.TrimSpace(string(path)), nil
})

// natsCluster starts servers that hold one stream, and returns a client of each.
func (l *lab) natsCluster(size int) (servers []*process, clients []jetstream.JetStream, err error) {
	program, err := natsServer()
	if err != nil {
		return nil, nil, err
	}
	addresses, err := freeAddresses(2 * size)
	if err != nil {
		return nil, nil, err
	}
	for i := range size {
		dir, err := os.MkdirTemp(l.scratch, "nats")
		if err != nil {
			return nil, nil, err
		}
		text := fmt.Sprintf("server_name: n%d\nlisten: %q\njetstream { store_dir: %q, sync_interval: always }\n",
			i, addresses[i], dir)
		if size > 1 {
			text += fmt.Sprintf("cluster { name: bench, listen: %q, routes: [nats://%s] }\n",
				addresses[size+i], strings.Join(addresses[size:], ", nats://"))
		}
		file := filepath.Join(dir, "server.conf")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			return nil, nil, err
		}
		p, err := l.start(nil, program, "-c", file)
		if err == nil {
			_, err = l.logged(p, "Server is ready")
		}
		if err != nil {
			return nil, nil, err
		}
		conn, err := nats.Connect(addresses[i], nats.NoReconnect())
		if err != nil {
			return nil, nil, err
		}
		l.atEnd(conn.Close)
		js, err := jetstream.New(conn)
		if err != nil {
			return nil, nil, err
		}
		servers, clients = append(servers, p), append(clients, js)
	}
	return servers, clients, l.await("JetStream", 100*time.Millisecond, func() error {
		ctx, cancel := context.WithTimeout(l.ctx, 2*time.Second)
		defer cancel()
		_, err := clients[0].CreateStream(ctx, jetstream.StreamConfig{
			Name: subject, Replicas: size, Storage: jetstream.FileStorage, AllowAtomicPublish: true,
		})
		return err
	})
}

// jetStream starts one server. A session is a durable pull consumer.
func (l *lab) jetStream() (system, error) {
	servers, clients, err := l.natsCluster(1)
	if err != nil {
		return system{}, err
	}
	js := clients[0]
	var checked uint64
	return system{
		name: "JetStream", servers: servers,
		append: func(first, n int) error {
			if n > 1 {
				return l.publishBatch(js, first, n)
			}
			_, err := js.Publish(l.ctx, subject, []byte(payloads[first%poolSize]))
			return err
		},
		readBack: func() (tally, error) {
			read, err := l.readStream(js, checked)
			checked += uint64(read.count)
			return read, err
		},
		reader: func(name string) (reader, error) {
			consumer, err := js.CreateConsumer(l.ctx, subject,
				jetstream.ConsumerConfig{Durable: name, AckPolicy: jetstream.AckAllPolicy})
			return reader{
				next: func(first int) error { return l.fetch(consumer, first) },
				position: func() (int, error) {
					info, err := consumer.Info(l.ctx)
					if err != nil {
						return 0, err
					}
					return int(info.AckFloor.Stream), js.DeleteConsumer(l.ctx, subject, name)
				},
			}, err
		},
	}, nil
}

// publishBatch sends an atomic batch, which the server syncs once. With asynchronous publishes
// it would sync every message.
func (l *lab) publishBatch(js jetstream.JetStream, first, n int) (err error) {
	id := nats.NewInbox()
	for i := 0; i < n && err == nil; i++ {
		m := &nats.Msg{
			Subject: subject, Data: []byte(payloads[(first+i)%poolSize]),
			Header: nats.Header{"Nats-Batch-Id": {id}, "Nats-Batch-Sequence": {strconv.Itoa(i + 1)}},
		}
		if i < n-1 {
			err = js.Conn().PublishMsg(m)
		} else {
			m.Header.Set("Nats-Batch-Commit", "1")
			_, err = js.PublishMsg(l.ctx, m)
		}
	}
	return err
}

func (l *lab) fetch(consumer jetstream.Consumer, first int) error {
	batch, err := consumer.Fetch(perRead)
	if err != nil {
		return err
	}
	got := make([]jetstream.Msg, 0, perRead)
	for m := range batch.Messages() {
		got = append(got, m)
	}
	err = checkRead(first, len(got), func(i, number int) bool { return string(got[i].Data()) == payloads[number] })
	if err := errors.Join(batch.Error(), err); err != nil {
		return err
	}
	return got[perRead-1].DoubleAck(l.ctx)
}

// readStream tallies the messages after a sequence number.
func (l *lab) readStream(js jetstream.JetStream, after uint64) (read tally, err error) {
	consumer, err := js.CreateConsumer(l.ctx, subject, jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: after + 1,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true,
	})
	if err != nil {
		return read, err
	}
	for left := int(consumer.CachedInfo().NumPending); left > 0; {
		batch, err := consumer.Fetch(min(left, 2000))
		if err != nil {
			return read, err
		}
		before := left
		for m := range batch.Messages() {
			read.add(string(m.Data()))
			left--
		}
		if err := batch.Error(); err != nil || left == before {
			return read, err
		}
	}
	return read, js.DeleteConsumer(l.ctx, subject, consumer.CachedInfo().Name)
}
