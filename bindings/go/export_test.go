package nearside

const MostThreads = mostThreads

// CallsInFlight counts the calls that Close would wait for.
func (x *Index) CallsInFlight() int { return int(x.life.calls()) }

// AlwaysSubmit makes small searches go to the library's queue, as they do under load.
func (x *Index) AlwaysSubmit() { x.mostBlocking = 0 }
