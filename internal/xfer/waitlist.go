package xfer

// Waitlist holds links that have stopped reading until something has room.
type Waitlist struct{ links []*Link }

// Add notes a link, unless it is noted already.
func (w *Waitlist) Add(l *Link) {
	if l.waitlist != w {
		l.leaveWaitlist()
		l.waitlist, l.waitlistIndex = w, len(w.links)
		w.links = append(w.links, l)
	}
}

// Resume lets every link try again.
func (w *Waitlist) Resume() {
	for len(w.links) > 0 {
		l := w.links[0]
		l.leaveWaitlist()
		l.Out.Resume()
	}
}

func (l *Link) leaveWaitlist() {
	w := l.waitlist
	if w == nil {
		return
	}
	last := len(w.links) - 1
	moved := w.links[last]
	w.links[l.waitlistIndex], moved.waitlistIndex = moved, l.waitlistIndex
	w.links[last], w.links, l.waitlist = nil, w.links[:last], nil
}
