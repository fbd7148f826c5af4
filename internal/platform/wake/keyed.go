package wake

import "sync"

// Keyed is a Signal for each key. It holds only the keys that someone waits for, and is ready to use as it is.
type Keyed[K comparable] struct {
	mu      sync.Mutex
	signals map[K]*shared
}

type shared struct {
	Signal
	users int
}

// Next is Signal.Next for one key. Call release once the channel is no longer needed.
func (k *Keyed[K]) Next(key K) (fired <-chan struct{}, release func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := k.signals[key]
	if s == nil {
		if k.signals == nil {
			k.signals = map[K]*shared{}
		}
		s = &shared{}
		k.signals[key] = s
	}
	s.users++
	return s.Next(), func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		s.users--
		if s.users == 0 {
			delete(k.signals, key)
		}
	}
}

// Fire wakes those who wait for a key.
func (k *Keyed[K]) Fire(key K) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if s := k.signals[key]; s != nil {
		s.Fire()
	}
}
