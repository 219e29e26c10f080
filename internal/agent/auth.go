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

// The certificate proves nothing. Each end proves the token with a MAC over a value exported from this very
// TLS session, so a proof is worthless in any other, and someone in the middle has two sessions.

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

// verifyProof reads the peer's proof, which is all that is read from a peer that has not authenticated.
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

// authenticateClient has the client prove itself first, so that a stranger gets nothing to test guesses against.
func (k Key) authenticateClient(ctx context.Context, conn *tls.Conn) error {
	return authenticate(ctx, conn, func() error {
		err := k.verifyProof(conn, "client")
		if errors.Is(err, ErrWrongToken) {
			_, _ = conn.Write(make([]byte, sha256.Size)) // no valid proof, and so the client knows why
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

// abortingConn closes the socket under a TLS connection. TLS's own Close can wait five seconds for a dead peer.
type abortingConn struct{ *tls.Conn }

func (a abortingConn) Close() error { return a.NetConn().Close() }
