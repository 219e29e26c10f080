package agent

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"math/big"
	"time"
)

// The TLS certificate is not checked. Instead each end proves that it has the token, with an HMAC over keying material
// exported from the TLS session. A proof is valid only in that session, so a man in the middle, who has two sessions,
// cannot relay it.

// handshakeWait bounds TLS and the proofs together.
const handshakeWait = 5 * time.Second

// ErrWrongToken means that the two ends have different tokens.
var ErrWrongToken = errors.New("the two ends have different tokens")

// NewToken draws a token of 130 bits.
func NewToken() string { return rand.Text() }

// A Key is a token, stretched so that a guess at a weak one is slow.
type Key []byte

// KeyOf derives the key of a token.
func KeyOf(token string) (Key, error) {
	const iterations = 100_000
	return pbkdf2.Key(sha256.New, token, []byte("kvtune control connection"), iterations, sha256.Size)
}

type proof [sha256.Size]byte

func (k Key) proof(conn *tls.Conn, side string) (proof, error) {
	state := conn.ConnectionState()
	binding, err := state.ExportKeyingMaterial("EXPORTER-kvtune-"+side, nil, sha256.Size)
	mac := hmac.New(sha256.New, k)
	mac.Write(binding)
	return proof(mac.Sum(nil)), err
}

// verifyProof reads and checks the peer's proof. Nothing else is read from a peer that has not authenticated.
func (k Key) verifyProof(conn *tls.Conn, side string) error {
	var shown proof
	if _, err := io.ReadFull(conn, shown[:]); err != nil {
		return err
	}
	want, err := k.proof(conn, side)
	if err == nil && !hmac.Equal(shown[:], want[:]) {
		err = ErrWrongToken
	}
	return err
}

func (k Key) sendProof(conn *tls.Conn, side string) error {
	p, err := k.proof(conn, side)
	if err == nil {
		_, err = conn.Write(p[:])
	}
	return err
}

// authenticate runs the handshake and then exchange, within handshakeWait.
func authenticate(ctx context.Context, conn *tls.Conn, exchange func() error) error {
	defer context.AfterFunc(ctx, func() { _ = conn.NetConn().Close() })()
	_ = conn.SetDeadline(time.Now().Add(handshakeWait))
	if err := conn.Handshake(); err != nil {
		return err
	}
	if err := exchange(); err != nil {
		return err
	}
	return conn.SetDeadline(time.Time{})
}

// authenticateClient makes the client prove the token first, so that a stranger gets nothing to test guesses against.
func (k Key) authenticateClient(ctx context.Context, conn *tls.Conn) error {
	return authenticate(ctx, conn, func() error {
		err := k.verifyProof(conn, "client")
		if errors.Is(err, ErrWrongToken) {
			_, _ = conn.Write(make([]byte, sha256.Size)) // an invalid proof, from which the client can tell that the tokens differ
		}
		if err != nil {
			return err
		}
		return k.sendProof(conn, "agent")
	})
}

func (k Key) authenticateAgent(ctx context.Context, conn *tls.Conn) error {
	return authenticate(ctx, conn, func() error {
		if err := k.sendProof(conn, "client"); err != nil {
			return err
		}
		return k.verifyProof(conn, "agent")
	})
}

func clientTLS() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true}
}

func agentTLS() (*tls.Config, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		SessionTicketsDisabled: true,
	}, err
}

// An abortingConn closes the socket under a TLS connection directly. TLS's own Close can wait five seconds for a dead
// peer.
type abortingConn struct{ *tls.Conn }

func (a abortingConn) Close() error { return a.NetConn().Close() }
