package jobfile

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	// ShippedDir holds what a job ships: in its folder, and under the working directory on each node.
	ShippedDir = "kvtune-files"
	// maxBinarySize is several times what kvtune takes.
	maxBinarySize = 128 * unit.MiB
	// maxExtraSize fits one ConfigMap.
	maxExtraSize = kubernetesPart

	binaryPath = `"$dir/kvtune"`
)

// A Binary is how kvtune gets to the nodes: as Program, which the job ships, or from URL.
type Binary struct {
	Program []byte
	URL     string // of the program, or of a .tar.gz that holds it
	SHA256  string // of what URL gives, or ""
}

// Load reads the program to ship from path, or with "" the running one. It does nothing where the nodes download it.
func (b *Binary) Load(path string) (err error) {
	if b.URL != "" {
		return nil
	}
	if path == "" {
		if path, err = os.Executable(); err != nil {
			return err
		}
	}
	b.Program, err = textfile.ReadBytes(path, maxBinarySize)
	return err
}

var validDigest = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)

func (b Binary) check() error {
	if b.URL == "" {
		return nil
	}
	if u, err := url.Parse(b.URL); err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
		return fmt.Errorf("%q is not an http or https address", b.URL)
	}
	if b.SHA256 != "" && !validDigest.MatchString(b.SHA256) {
		return fmt.Errorf("%q is not a SHA-256 checksum of 64 hexadecimal digits", b.SHA256)
	}
	return nil
}

// deliver gives the files to ship, each within partSize, and the shell commands that leave the program at binaryPath.
func (b Binary) deliver(job *Job, partSize unit.Bytes) (parts []File, commands []string, err error) {
	commands = []string{"dir=`mktemp -d`"}
	if b.URL != "" {
		return nil, append(commands, b.download(job)...), nil
	}
	program, err := elf.NewFile(bytes.NewReader(b.Program))
	if err != nil {
		return nil, nil, finding.WithHint(errors.New("the binary is no Linux program, so the nodes cannot run it"),
			"give a Linux build of kvtune with --binary or --binary-url")
	}
	if program.Machine != elf.EM_X86_64 {
		job.warnf("the binary is for %s; for nodes of another kind give --binary", strings.ToLower(strings.TrimPrefix(program.Machine.String(), "EM_")))
	}
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	_, err = zipper.Write(b.Program)
	if err := errors.Join(err, zipper.Close()); err != nil {
		return nil, nil, err
	}
	var names []string
	for part := range slices.Chunk(packed.Bytes(), int(partSize)) {
		name := fmt.Sprintf("%s/kvtune.part%d", ShippedDir, len(parts))
		parts, names = append(parts, File{Name: name, Data: part}), append(names, name)
	}
	return parts, append(commands,
		fmt.Sprintf("cat %s | gzip -dc > %s", strings.Join(names, " "), binaryPath),
		verify(fmt.Sprintf("%x", sha256.Sum256(b.Program)), "kvtune"),
		"chmod +x "+binaryPath), nil
}

// download uses whichever client the image has.
func (b Binary) download(job *Job) []string {
	const python = `python3 -c 'import sys, urllib.request; urllib.request.urlretrieve(*sys.argv[1:])' "$url" "$dir/download"`
	commands := []string{
		"url=" + quote(b.URL),
		`if command -v curl > /dev/null; then curl -fsSL --retry 3 -o "$dir/download" "$url"; ` +
			`elif command -v wget > /dev/null; then wget -q -O "$dir/download" "$url"; else ` + python + `; fi`,
	}
	if b.SHA256 != "" {
		commands = append(commands, verify(strings.ToLower(b.SHA256), "download"))
	} else {
		job.warnf("the nodes will run whatever that address gives; --binary-sha256 has them check it")
	}
	if u, _ := url.Parse(b.URL); strings.HasSuffix(u.Path, ".tar.gz") || strings.HasSuffix(u.Path, ".tgz") { // check has parsed it
		// Without -o, root would give the files to the archive's owner, which takes a capability.
		commands = append(commands, `mkdir "$dir/archive"`, `tar -xozf "$dir/download" -C "$dir/archive"`,
			`find "$dir/archive" -type f -name kvtune -perm -100 -exec mv {} `+binaryPath+` \;`)
	} else {
		commands = append(commands, `mv "$dir/download" `+binaryPath)
	}
	return append(commands, "chmod +x "+binaryPath)
}

func verify(digest, name string) string {
	return fmt.Sprintf(`echo "%s  $dir/%s" | sha256sum -c -`, digest, name)
}
