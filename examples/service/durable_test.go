package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"math/rand"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"nearside"
	. "nearside/internal/sample"
)

var kills = flag.Int("kills", 4, "how often to kill the service")

// With SERVICE_ARGUMENTS, the test program is the service.
func TestMain(m *testing.M) {
	if arguments, child := os.LookupEnv("SERVICE_ARGUMENTS"); child {
		os.Args = append(os.Args[:1], strings.Split(arguments, "\n")...)
		main()
		return
	}
	os.Exit(m.Run())
}

// spawn returns a client of the service in another process, and the first line that it logs.
func spawn(t *testing.T, arguments ...string) (*running, *exec.Cmd, string) {
	child := exec.Command(os.Args[0])
	arguments = append(arguments, "-listen", "127.0.0.1:0", "-device", "cpu")
	child.Env = append(os.Environ(), "SERVICE_ARGUMENTS="+strings.Join(arguments, "\n"))
	output, err := child.StderrPipe()
	OK(t, err)
	OK(t, child.Start())
	t.Cleanup(func() {
		_ = child.Process.Kill() // Both fail if it has ended.
		_ = child.Wait()
	})
	var lines []string
	for scanner := bufio.NewScanner(output); scanner.Scan(); {
		lines = append(lines, scanner.Text())
		if _, address, found := strings.Cut(scanner.Text(), "http://"); found {
			return &running{t: t, address: address, client: &http.Client{Transport: &http.Transport{}}}, child, lines[0]
		}
	}
	t.Fatalf("the service did not start: %q", lines)
	return nil, nil, ""
}

func TestAKillLosesNoAcknowledgedWrite(t *testing.T) {
	const writers = 4
	file := filepath.Join(t.TempDir(), "index")
	random := rand.New(rand.NewSource(1))
	vectors := func(step int) string {
		if step%3 == 0 {
			return "[null,null]"
		}
		return fmt.Sprintf("[[%d,0],[0,%d]]", step, step)
	}
	ids := func(writer int) string { return fmt.Sprintf(`{"ids": [%d, %d]`, writer, 100+writer) }
	var acknowledged [writers]int
	for round := 0; ; round++ {
		r, child, _ := spawn(t, "-file", file, "-dim", "2", "-log-limit", "1000")
		for i := range acknowledged {
			if _, text := r.post("/get", ids(i)+"}"); text == `{"vectors":`+vectors(acknowledged[i]+1)+"}" {
				acknowledged[i]++
			}
			r.gives("/get", ids(i)+"}", `{"vectors":`+vectors(acknowledged[i])+"}")
		}
		if round == *kills {
			return
		}
		Together(writers+1, func(i int) {
			if i == writers {
				time.Sleep(time.Duration(random.Intn(100_000)) * time.Microsecond)
				Equal(t, child.Process.Kill(), nil)
				_ = child.Wait() // It reports the kill.
				return
			}
			for {
				path, body := "/delete", ids(i)+"}"
				if step := acknowledged[i] + 1; step%3 != 0 {
					path, body = "/upsert", ids(i)+`, "vectors": `+vectors(step)+"}"
				}
				if code, text := r.post(path, body); code != http.StatusOK {
					if code != 0 {
						t.Errorf("got %d %s", code, text)
					}
					return
				}
				acknowledged[i]++
			}
		})
	}
}

func TestAServiceWithNoFileSaysSoAndEndsCleanlyOnAHangUp(t *testing.T) {
	_, child, line := spawn(t, "-dim", "2")
	Equal(t, strings.Contains(line, "no -file"), true)
	ending := syscall.SIGHUP
	if signal.Ignored(ending) {
		ending = syscall.SIGTERM
	}
	OK(t, child.Process.Signal(ending))
	OK(t, child.Wait())
}

func TestASecondServiceOnOneFileIsRefused(t *testing.T) {
	file := filepath.Join(t.TempDir(), "index")
	startWithPoints(t, "-file", file)
	if _, err := open("-file", file); err == nil || !strings.Contains(err.Error(), "locked") {
		t.Errorf("got the error %v", err)
	}
}

// replace renames a new file with one vector, of id 7, over the file.
func replace(t *testing.T, file string, dim int) {
	index, err := nearside.NewIndex(dim, "IDMap2,Flat", nearside.L2, nearside.Placement{Device: nearside.CPU})
	OK(t, err)
	defer index.Close()
	OK(t, index.Add(context.Background(), make([]float32, dim), []int64{7}))
	OK(t, index.Save(context.Background(), file+".new"))
	OK(t, os.Rename(file+".new", file))
}

func TestAReloadKeepsEveryWriteUnlessTheFileWasReplaced(t *testing.T) {
	file := filepath.Join(t.TempDir(), "index")
	r := startWithPoints(t, "-file", file)
	r.gives("/snapshot", "", `{"vectors":4}`)
	r.gives("/delete", `{"ids": [1]}`, `{"deleted":1}`)
	r.gives("/reload", "", `{"vectors":3}`)
	r.gives("/upsert", `{"ids": [1], "vectors": [[1, 0]]}`, `{"upserted":1}`)

	OK(t, os.Truncate(file, 50))
	r.refuses("/reload", "", http.StatusInternalServerError, "the old index stays")
	replace(t, file, 3)
	r.refuses("/reload", "", http.StatusConflict, "have 3 elements")
	r.gives("/search", origin, allPoints)
	r.refuses("/delete", `{"ids": [1]}`, http.StatusInternalServerError, "was replaced")
	r.gives("/snapshot", "", `{"vectors":4}`)
	r.gives("/delete", `{"ids": [1]}`, `{"deleted":1}`)

	replace(t, file, 2)
	r.gives("/reload", "", `{"vectors":1}`)
	r.gives("/upsert", `{"ids": [1], "vectors": [[1, 0]]}`, `{"upserted":1}`)
	r.stop()
	start(t, "-file", file).gives("/search", origin, `{"ids":[7,1],"distances":[0,1]}`)
}
