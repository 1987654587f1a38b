// SPDX-License-Identifier: GPL-2.0

// Usage: receiver ADDRESS FOLDER
//
// Runs the OpenTelemetry Collector's OTLP receiver until standard input is closed. What it has
// decoded is encoded again as its exporter would, into a file in FOLDER for each request. If the
// file "busy" or "broken" exists, it is removed, and that request gets a temporary or a permanent
// error.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync/atomic"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/pdata/pprofile/pprofileotlp"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
	"go.opentelemetry.io/collector/receiver/xreceiver"
)

var requests atomic.Int64

func save(_ context.Context, profiles pprofile.Profiles) error {
	if os.Remove("busy") == nil {
		return errors.New("the queue is full")
	}
	if os.Remove("broken") == nil {
		return consumererror.NewPermanent(errors.New("the exporter is broken"))
	}
	bytes, err := pprofileotlp.NewExportRequestFromProfiles(profiles).MarshalProto()
	if err != nil {
		return err
	}
	return os.WriteFile(fmt.Sprintf("%s/%04d", os.Args[2], requests.Add(1)), bytes, 0o600)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	factory := otlpreceiver.NewFactory().(xreceiver.Factory)
	config := factory.CreateDefaultConfig().(*otlpreceiver.Config)
	config.Protocols.HTTP.GetOrInsertDefault().ServerConfig.NetAddr.Endpoint = os.Args[1]
	consumer, err := xconsumer.NewProfiles(save)
	check(err)
	settings := receivertest.NewNopSettings(factory.Type())
	receiver, err := factory.CreateProfiles(context.Background(), settings, config, consumer)
	check(err)
	check(receiver.Start(context.Background(), componenttest.NewNopHost()))
	fmt.Println("listening")
	_, err = io.Copy(io.Discard, os.Stdin)
	check(err)
}
