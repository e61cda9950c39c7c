package scenarios

import (
	"slices"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/admin"
)

func TestTopicsAreCreatedUpdatedListedAndDeleted(t *testing.T) {
	s := begin(t)
	listed := func() any {
		topics, err := s.admin.FetchAllTopicList(ctx)
		s.ok(err)
		return slices.Contains(topics.TopicList, s.topic)
	}
	s.equal("listed at first", false, listed())
	s.setTopic(2, readWrite)
	s.setTopic(6, readWrite)
	s.equal("listed once created", true, listed())
	// A late report from RocketMQ's broker can bring the route back.
	s.eventually("listed once deleted", false, func() any {
		s.ok(s.admin.DeleteTopic(ctx, admin.WithTopicDelete(s.topic), admin.WithBrokerAddrDelete(s.broker)))
		return listed()
	})
}

func TestAConsumerCreatesItsGroup(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	s.expectExactly(s.consume(), s.send(1))
	groups, err := s.admin.GetAllSubscriptionGroup(ctx, s.broker, patience)
	s.ok(err)
	group := groups.SubscriptionGroupTable[s.group]
	s.equal("name, whether enabled, and retries",
		[]any{s.group, true, 16}, []any{group.GroupName, group.ConsumeEnable, group.RetryMaxTimes})
}

func TestAReadOnlyTopicRefusesProducersThatKnowItsRoute(t *testing.T) {
	s := begin(t)
	s.setTopic(1, readWrite)
	s.send(1)
	s.setTopic(1, readOnly)
	_, err := s.sender.SendSync(ctx, s.nextMessage(0))
	// Gantry checks each send. RocketMQ relies on the producer's noticing the changed route.
	if isGantry {
		s.expectRefusal(err, 16)
	} else {
		s.ok(err)
	}
}
